"""Several tables read as one: the files of a folder or the sheets of a workbook, one per detector or per period."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from weaver.data.columns import Columns, coded, stack
from weaver.data.limits import check_cells
from weaver.data.messages import NoSeries, quoted, reading, some
from weaver.data.readings import Findings
from weaver.data.tables import TABLE_SUFFIX
from weaver.errors import InputError

PART_LABEL = "file name"


def read_parts(readers: Mapping[str, Callable[[], Columns]], findings: Findings) -> dict[str, Columns]:
    """The tables that hold readings over time. Others, such as a list of locations, are passed over."""
    parts: dict[str, Columns] = {}
    cells = 0
    for name, read in readers.items():
        with reading(name), suppress(NoSeries):
            parts[name] = read()
            check_cells(cells := cells + parts[name].numbers.size)
    if not parts:
        raise NoSeries(f"none of {some(readers)} has readings with times; see --time-column")
    if passed_over := [name for name in readers if name not in parts]:
        findings.notes.append(f"passed over, having no readings with times: {some(passed_over)}")
    return parts


def join_parts(named: Mapping[str, Columns]) -> Columns:
    (first_name, first), *others = named.items()
    for name, part in others:
        if len(part.times) != len(first.times) or part.labels.keys() != first.labels.keys():
            raise InputError(f"the time and id columns of {quoted(name)} differ from those of {quoted(first_name)}")
    parts = list(named.values())
    if odd := set().union(*(set(part.names) ^ set(first.names) for part in parts)):
        if first.labels or first.roles.minutes is not None:
            raise InputError(f"only some files have the columns {some(sorted(odd))}; give --ignore-columns")
        parts = [_melt(part) for part in parts]
    elif not first.roles.keyed:
        for name, part in named.items():
            part.labels[PART_LABEL] = coded(np.zeros(len(part.numbers), np.int8), [TABLE_SUFFIX.sub("", name)])
    return _concatenate(parts)


def _melt(part: Columns) -> Columns:
    """A wide table as a long one, so that files with different sensors can be joined."""
    rows, width = part.numbers.shape
    times = {
        name: pd.Categorical.from_codes(column.codes.repeat(width), column.categories)
        for name, column in part.times.items()
    }
    sensors = coded(np.tile(np.arange(width, dtype=np.int32), rows), part.names)
    return Columns(part.roles, times, {"sensor": sensors}, part.numbers.reshape(-1, 1), [""])


def _concatenate(parts: list[Columns]) -> Columns:
    first = parts[0]
    times = zip(first.times, zip(*(part.times.values() for part in parts), strict=True), strict=True)
    joined_times = {name: union_categoricals(list(columns)) for name, columns in times}
    labels = {name: union_categoricals([part.labels[name] for part in parts]) for name in first.labels}
    names = pd.Index(first.names)
    blocks = [
        part.numbers if part.names == first.names else part.numbers[:, pd.Index(part.names).get_indexer(names)]
        for part in parts
    ]
    return replace(first, times=joined_times, labels=labels, numbers=stack(blocks))
