"""Delimited text, Parquet and DataFrames behind one interface: column names and a stream of Arrow batches."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from weaver.data.cells import DATE, NUMBER, clean_id, escape_id, looks_like
from weaver.data.limits import BLOCK_CELLS, check_cells, check_size
from weaver.data.messages import NoSeries
from weaver.data.published import from_libcity, with_caltrans_header
from weaver.data.readings import Findings
from weaver.data.text import TextTable, opener, sniff
from weaver.errors import InputError

TABLE_SUFFIX = re.compile(r"(?i)\.(csv|tsv|txt|dyna|parquet|pq|xls[xmb]?|ods)(\.gz)?$")
_BATCH_CELLS = 4 * BLOCK_CELLS
_HEAD_CELLS = 200_000
_OTHER_FORMATS = {".zip", ".bz2", ".xz", ".zst", ".json", ".pkl", ".pickle", ".pt", ".feather"}


@dataclass(frozen=True)
class Table:
    names: list[str] | None  # None without a header; "" for a column that it leaves unnamed
    head: pa.RecordBatch  # a copy of the first rows
    batches: Iterator[pa.RecordBatch]  # all rows
    delimiter: str | None = None
    numbered: bool = False  # the file has no header, so options may give its columns by number
    findings: Findings = field(default_factory=Findings)  # complete once the batches are read

    @classmethod
    def of(cls, names: list[str] | None, batches: Iterable[pa.RecordBatch]) -> Self:
        batches = (batch for batch in batches if batch.num_rows)
        if (first := next(batches, None)) is None:
            raise NoSeries("has no rows")
        head = first.take(np.arange(min(first.num_rows, 1000, max(20, _HEAD_CELLS // first.num_columns))))
        return cls(names, head, chain(iter([first]), batches))


def open_file(path: Path, encoding: str | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 14)
        names = file.schema_arrow.names
        check_size(min(file.metadata.num_rows, 1), len(names))
        if b'"period[' in (file.schema_arrow.metadata or {}).get(b"pandas", b""):  # stored as bare counts
            check_cells(file.metadata.num_rows * len(names))
            return open_frame(pd.read_parquet(path))
        batches = file.iter_batches(_BATCH_CELLS // max(len(names), 16), use_threads=False)
        return Table.of([_name(name) for name in names], batches)
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{path.suffix} files are not read; unpack or save it as CSV, Parquet, npz or HDF5")
    text = sniff(opener(path, encoding))
    if text.header and {"dyna_id", "time", "entity_id"} <= set(text.header):
        table = Table.of(None, (from_libcity(batch, text.header) for batch in text.batches()))
        return replace(table, names=table.head.schema.names, delimiter=text.delimiter, findings=text.findings)
    return text_table(text)


def text_table(text: TextTable) -> Table:
    text = _with_numeric_header(text)
    numbered, text = text.header is None, with_caltrans_header(text)
    check_size(1, text.width)
    table = Table.of(text.header, text.batches())
    return replace(table, delimiter=text.delimiter, numbered=numbered, findings=text.findings)


def _name(name: object) -> str:
    return "" if name is None else clean_id(escape_id(str(name).strip()))  # typed names carry no escape


def open_frame(frame: pd.DataFrame) -> Table:
    check_size(min(len(frame), 1), frame.shape[1])
    if isinstance(frame.columns, pd.MultiIndex):
        raise InputError("its columns have several levels; select one measure first")
    columns = [(level, frame.index.get_level_values(at).to_series()) for at, level in enumerate(frame.index.names)]
    if frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index):
        columns = []
    columns += frame.items()
    columns = [
        (name, column.dt.start_time if isinstance(column.dtype, pd.PeriodDtype) else column) for name, column in columns
    ]
    arrays = [
        pa.array(column.astype("string") if column.dtype == object or column.dtype.kind not in "biufM" else column)
        for _, column in columns
    ]
    table = pa.table(arrays, names=[str(at) for at in range(len(arrays))])
    return Table.of([_name(name) for name, _ in columns], table.to_batches(_BATCH_CELLS // max(len(arrays), 16)))


def _with_numeric_header(text: TextTable) -> TextTable:
    """Without times, only their values tell a row of ids (0,1,2 or 773869,767541) from a row of readings."""
    if text.header is not None or any(looks_like(DATE, cell) for cell in text.sample[0][:3]):
        return text
    if len(text.sample) < 2:
        raise NoSeries("has a header but no rows")
    first = [clean_id(cell) for cell in text.sample[0]]
    ids = first if first[0].isdecimal() else first[1:]
    if not ids or len(set(ids)) < len(ids) or not all(re.fullmatch("[0-9]+", cell) for cell in ids):
        return text
    below = [cell for row in text.sample[1:20] for cell in row if looks_like(NUMBER, cell)]
    digits = max((len(re.split("[.,]", cell.strip())[0]) for cell in below), default=0)
    counts_up = (
        int(ids[0]) <= 1 and all(int(b) == int(a) + 1 for a, b in pairwise(ids)) and (len(ids) > 2 or ids[0] == "0")
    )
    has_row_numbers = first[0] == "" and [row[0].strip() for row in text.sample[1:3]] == ["0", "1"]
    whole_above_fractions = all(cell.strip().isdecimal() for cell in text.sample[0] if cell) and all(
        re.search("[.,]", cell) for cell in below
    )
    unlike_readings = min(map(len, ids)) > digits + 1 or any(re.match(r"0\d", cell) for cell in ids)
    if (counts_up and len(ids) > 1) or has_row_numbers or whole_above_fractions or unlike_readings:
        return replace(text, header=first, first_line=text.first_line + 1, sample=text.sample[1:])
    return text
