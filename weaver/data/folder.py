"""A folder of tables, read as one: a file per detector, or a file per period."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from weaver.data.columns import Columns, coded, scan, stack
from weaver.data.limits import MAX_READINGS
from weaver.data.messages import quoted, reading, some
from weaver.data.numbers import NumberReader
from weaver.data.options import ReadOptions
from weaver.data.tables import open_table
from weaver.errors import InputError

FILE_LABEL = "file name"
_SUFFIX = re.compile(r"(?i)\.((csv|tsv)(\.gz)?|parquet|pq)$")


def scan_folder(folder: Path, options: ReadOptions) -> Columns:
    paths = sorted(path for path in folder.iterdir() if _SUFFIX.search(path.name) and path.name[0] not in ".~")
    if not paths:
        raise InputError("the folder holds no .csv, .tsv or .parquet file")
    files: dict[Path, Columns] = {}
    cells = 0
    for path in paths:
        with reading(path.name):
            files[path] = part = scan(open_table(path), options, NumberReader(options.decimal))
            first = files[paths[0]]
            if not part.times:
                raise InputError("has no times; move it out of the folder, or give --time-column")
            if len(part.times) != len(first.times) or part.labels.keys() != first.labels.keys():
                raise InputError(f"its time and id columns differ from those of {quoted(paths[0].name)}")
        if (cells := cells + part.numbers.size) > MAX_READINGS:
            raise InputError(f"too large: over {MAX_READINGS:,} readings")

    parts = list(files.values())
    if any(set(part.names) != set(first.names) for part in parts):
        if first.labels:
            odd = set().union(*(set(part.names) ^ set(first.names) for part in parts))
            raise InputError(f"only some files have the columns {some(sorted(odd))}; give --ignore-columns")
        parts = [_melt(part) for part in parts]
    elif not options.sensor_column:
        for path, part in files.items():
            part.labels[FILE_LABEL] = coded(np.zeros(len(part.numbers), np.int8), [_SUFFIX.sub("", path.name)])
    return _concatenate(parts)


def _melt(part: Columns) -> Columns:
    """A wide table as a long one, so that files with different sensors can be joined."""
    rows, width = part.numbers.shape
    times = {
        name: pd.Categorical.from_codes(column.codes.repeat(width), column.categories)
        for name, column in part.times.items()
    }
    sensors = coded(np.tile(np.arange(width, dtype=np.int32), rows), part.names)
    return Columns(times, {"sensor": sensors}, part.numbers.reshape(-1, 1), [""], part.zone, part.left_out)


def _concatenate(parts: list[Columns]) -> Columns:
    first = parts[0]
    times = zip(first.times, zip(*(part.times.values() for part in parts), strict=True), strict=True)
    joined_times = {name: union_categoricals(list(columns)) for name, columns in times}
    labels = {name: union_categoricals([part.labels[name] for part in parts]) for name in first.labels}
    names, zone, left_out = first.names, first.zone, first.left_out
    blocks = [
        part.numbers if part.names == names else part.numbers[:, pd.Index(part.names).get_indexer(pd.Index(names))]
        for part in parts
    ]
    return Columns(joined_times, labels, stack(blocks), names, zone, left_out)
