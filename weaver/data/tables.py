"""Delimited text, Parquet and DataFrames behind one interface: column names and a stream of Arrow batches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from weaver.data.cells import DATE, NUMBER, clean_id, escape_id, looks_like
from weaver.data.limits import BLOCK_CELLS, check_size
from weaver.data.text import TextTable, sniff
from weaver.errors import InputError

PARQUET = (".parquet", ".pq")
_BATCH_CELLS = 4 * BLOCK_CELLS
_OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".json", ".pkl", ".pickle", ".pt", ".feather"}


@dataclass(frozen=True)
class Table:
    names: list[str] | None  # None without a header; "" for a column that it leaves unnamed
    batches: Iterator[pa.RecordBatch]
    delimiter: str | None = None


def open_table(source: Path | pd.DataFrame) -> Table:
    if isinstance(source, pd.DataFrame):
        return _open_frame(source)
    if source.suffix.lower() in PARQUET:
        file = parquet.ParquetFile(source, pre_buffer=False, buffer_size=1 << 14)
        names = file.schema_arrow.names
        check_size(min(file.metadata.num_rows, 1), len(names))
        batches = file.iter_batches(_BATCH_CELLS // max(len(names), 16), use_threads=False)
        return Table([_name(name) for name in names], batches)
    if source.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{source.suffix} files are not read; unpack or save it as CSV, Parquet, npz or HDF5")
    text = _with_numeric_header(sniff(source))
    check_size(1, text.width)
    return Table(text.header, text.batches(), text.delimiter)


def _name(name: object) -> str:
    return "" if name is None else clean_id(escape_id(str(name).strip()))  # typed names carry no escape


def _open_frame(frame: pd.DataFrame) -> Table:
    check_size(min(len(frame), 1), frame.shape[1])
    if isinstance(frame.columns, pd.MultiIndex):
        raise InputError("its columns have several levels; select one measure first")
    columns = [(level, frame.index.get_level_values(at).to_series()) for at, level in enumerate(frame.index.names)]
    if frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index):
        columns = []
    columns += frame.items()
    arrays = [
        pa.array(column.astype("string") if column.dtype == object or column.dtype.kind not in "biufM" else column)
        for _, column in columns
    ]
    table = pa.table(arrays, names=[str(at) for at in range(len(arrays))])
    return Table([_name(name) for name, _ in columns], iter(table.to_batches(_BATCH_CELLS // max(len(arrays), 16))))


def _with_numeric_header(text: TextTable) -> TextTable:
    """Without times, only their values tell a row of ids (0,1,2 or 773869,767541) from a row of readings."""
    if text.header is not None or any(looks_like(DATE, cell) for cell in text.sample[0][:3]):
        return text
    if len(text.sample) < 2:
        raise InputError("has a header but no rows")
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
