"""Tables with a row for each sensor and, mostly, each time, written piece by piece to CSV, TSV or Parquet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from weaver.data.cells import escape_id
from weaver.data.write import SEPARATORS

# write(keys, values): each key has R entries and each value is (R, N). That makes R x N rows: keys, sensor, values.
Write = Callable[[Mapping[str, pd.Index], Mapping[str, np.ndarray]], None]


@contextmanager
def table_writer(path: Path, sensors: Sequence[str]) -> Iterator[Write]:
    separator = SEPARATORS.get(path.suffix.lower())
    ids = pa.array([escape_id(sensor) if separator else sensor for sensor in sensors], pa.string())
    with ExitStack() as stack:
        file, writer = stack.enter_context(path.open("wb")), None

        def write(keys: Mapping[str, pd.Index], values: Mapping[str, np.ndarray]) -> None:
            nonlocal writer
            row, sensor = np.divmod(np.arange(next(iter(values.values())).size), len(ids))
            columns = {name: _labels(key, as_text=bool(separator)).take(row) for name, key in keys.items()}
            columns["sensor"] = ids.take(sensor)
            table = pa.table(
                columns | {name: pa.array(cells.ravel(), from_pandas=True) for name, cells in values.items()}
            )
            if writer is None and separator:
                file.write((separator.join(table.column_names) + "\n").encode())
                plain = not set("".join(sensors)) & {separator, '"', "\n", "\r"}  # Arrow quotes all text, or none
                how = csv.WriteOptions(
                    include_header=False, delimiter=separator, quoting_style="none" if plain else "needed"
                )
                writer = stack.enter_context(csv.CSVWriter(file, table.schema, write_options=how))
            elif writer is None:
                writer = stack.enter_context(parquet.ParquetWriter(file, table.schema, use_dictionary=list(columns)))
            writer.write_table(table)

        yield write


def _labels(key: pd.Index, *, as_text: bool) -> pa.Array:
    if as_text and isinstance(key, pd.DatetimeIndex):
        text = key.strftime("%Y-%m-%d %H:%M:%S.%f").str.removesuffix(".000000")
        return pa.array(text.tolist(), pa.string())
    return pa.array(key.to_numpy())
