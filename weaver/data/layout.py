"""Tells wide tables (a column per sensor) from long ones (a row per reading), and reads both."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from weaver.data.cells import MISSING, clean_id, looks_like, plain_name
from weaver.data.columns import ID_NAME, SENSOR_NAME, Columns, listed, scan
from weaver.data.folder import FILE_LABEL, scan_folder
from weaver.data.limits import check_size
from weaver.data.messages import quoted, some
from weaver.data.numbers import NumberReader
from weaver.data.options import ReadOptions
from weaver.data.readings import Readings
from weaver.data.tables import open_table
from weaver.data.timestamps import parse_times
from weaver.errors import InputError

_MEASURE_NAME = re.compile(r"((avg|average|mean|total)_)?(speed|volume|flow|occupancy|occ|count|density)(_mph|_kmh)?")
_SUMMARY = r"(?i)^(grand )?(totals?|sum|mean|average|avg)\b"
_KEY_SAMPLE_ROWS = 1_000_000


def read_tables(source: Path | pd.DataFrame, options: ReadOptions) -> Readings:
    if isinstance(source, Path) and source.is_dir():
        columns = scan_folder(source, options)
    else:
        columns = scan(open_table(source), options, NumberReader(options.decimal))
    notes: list[str] = []
    columns = _without_filler_rows(columns, notes)
    stamps, decided = parse_times(*_combinations(columns.times), options) if columns.times else (None, {})
    if stamps is None:
        columns.left_out += columns.times
        _refuse_labels_without_times(columns)

    keys = list(columns.labels) if options.sensor_column else []
    if stamps is not None and not keys:
        keys = _sensor_columns(columns, stamps.index)
    readings = _long(columns, keys, options) if keys else _wide(columns, options)
    if left_out := columns.left_out + [name for name in columns.labels if name not in (*keys, FILE_LABEL)]:
        notes.append(f"columns left out: {some(left_out)}")
    if absent := options.ignored() - {name.lower() for name in left_out}:
        notes.append(f"--ignore-columns found no column {some(sorted(absent))}")
    settled = {"timezone": columns.zone, "measure": readings.measure}
    decided |= {name: value for name, value in settled.items() if value}
    return replace(readings, stamps=stamps, notes=notes + readings.notes, decided=decided)


def _without_filler_rows(columns: Columns, notes: list[str]) -> Columns:
    """Drops empty rows and totals. Without times, an empty row between others is a step with no readings."""
    if not columns.times:
        filled = np.flatnonzero(~np.isnan(np.fmax.reduce(columns.numbers, axis=1)))
        keep = np.arange(len(columns.numbers)) <= (filled[-1] if len(filled) else -1)
    else:
        first = next(iter(columns.times.values()))
        untimed = _where(first, MISSING)
        totals = _where(first, _SUMMARY)
        for label in columns.labels.values() if untimed.any() else ():
            totals |= untimed & _where(label, _SUMMARY)
        if not np.isnan(stray := columns.numbers[untimed & ~totals]).all():
            raise InputError(f"a row with the reading {stray[~np.isnan(stray)][0]:g} has no time; mend or remove it")
        if totals.any():
            notes.append(f"{totals.sum():,} row(s) of totals left out")
        keep = ~(untimed | totals)
    check_size(int(keep.any()), len(columns.names))
    if keep.all():
        return columns
    times, labels = (
        {name: column[keep].remove_unused_categories() for name, column in group.items()}
        for group in (columns.times, columns.labels)
    )
    return replace(columns, times=times, labels=labels, numbers=columns.numbers[keep])


def _where(column: pd.Categorical, pattern: str) -> np.ndarray:
    return np.array([looks_like(pattern, text) for text in column.categories.tolist()])[column.codes]


def _combinations(columns: Mapping[str, pd.Categorical]) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows of some text columns, and the index of each row among them."""
    (name, first), *others = columns.items()
    distinct, index = pd.DataFrame({name: first.categories}), first.codes
    for name, column in others:
        index, pairs = pd.factorize(index.astype(np.int64) * len(column.categories) + column.codes)
        earlier, own = np.divmod(pairs, len(column.categories))
        distinct = distinct.iloc[earlier].reset_index(drop=True)
        distinct[name] = column.categories[own]
    return distinct, index


def _refuse_labels_without_times(columns: Columns) -> None:
    for name, column in columns.labels.items():
        if not ID_NAME.fullmatch(plain_name(name)) or len(column.categories) < len(column):
            raise InputError(
                f"has no times, and column {quoted(name)} holds text or ids, such as {quoted(column[0])}; "
                "give --time-column and --time-format, or --ignore-columns"
            )


def _sensor_columns(columns: Columns, time_index: np.ndarray) -> list[str]:
    """The fewest labels that tell apart the rows of one time; none if the table is wide."""
    rows, times = len(time_index), int(time_index.max()) + 1
    # A label that is new on most rows numbers the rows, not the sensors.
    labels = {name: label for name, label in columns.labels.items() if len(label.categories) <= rows / min(times, 1.5)}
    ids = [name for name in labels if ID_NAME.fullmatch(plain_name(name))]
    sample = np.flatnonzero(time_index % np.int64(rows // _KEY_SAMPLE_ROWS + 1) == 0)  # all rows of some times

    def distinct(*names: str) -> int:
        codes = [time_index[sample], *(labels[name].codes[sample] for name in names)]
        return int((~pd.DataFrame(dict(enumerate(codes))).duplicated()).sum())

    keys: list[str] = []
    for name in sorted(ids, key=lambda name: (plain_name(name).startswith(("lane", "dir")), -distinct(name))):
        names_a_sensor = SENSOR_NAME.fullmatch(plain_name(name)) or len(labels[name].categories) == 1
        if distinct(*keys, name) > distinct(*keys) or (names_a_sensor and not keys):
            keys.append(name)
    if not keys and labels:  # other text counts only if it clearly multiplies the rows, unlike a status or a weekday
        best = max(labels, key=distinct)
        keys = [best] if distinct(best) >= 1.5 * distinct() else []
    return [name for name in labels if name in keys]


def _long(columns: Columns, keys: list[str], options: ReadOptions) -> Readings:
    filled = [name for at, name in enumerate(columns.names) if not np.isnan(np.fmax.reduce(columns.numbers[:, at]))]
    measure = _choose_measure(filled or columns.names[:1], options)
    distinct, index = _combinations({name: columns.labels[name] for name in keys})
    parts = [[clean_id(cell) for cell in distinct[name].tolist()] for name in keys]
    if any(not cell for part in parts for cell in part):
        raise InputError(f"some rows have no sensor id in {some(keys)}; mend or remove them")
    ids = ["/".join(row) for row in zip(*parts, strict=True)]
    check_size(1, len(ids))
    sensors = sorted(set(ids), key=_natural_order)
    column_of = pd.Index(sensors).get_indexer(pd.Index(ids)).astype(np.min_scalar_type(-len(sensors)))
    at = columns.names.index(measure)
    notes = [f"sensor ids come from {some(keys)}"] if measure else []
    values = columns.numbers[:, at : at + 1]
    return Readings(values, tuple(sensors), columns=column_of[index], measure=measure or None, notes=notes)


def _wide(columns: Columns, options: ReadOptions) -> Readings:
    measures = [name for name in columns.names if _MEASURE_NAME.fullmatch(plain_name(name))]
    asked = options.measure if options.measure in columns.names and not options.measure.isdecimal() else None
    if asked or len(measures) > 1:  # the columns are the measures of one detector
        measure = _choose_measure(columns.names, options)
        return Readings(columns.numbers[:, [columns.names.index(measure)]], (measure,), measure=measure)
    unused = options.measure and not options.measure.isdecimal()
    notes = [f"every column is a sensor, and is taken to hold {quoted(options.measure)}"] if unused else []
    return Readings(columns.numbers, tuple(columns.names), notes=notes)


def _choose_measure(names: list[str], options: ReadOptions) -> str:
    if names == [""] or (len(names) == 1 and options.measure is None):
        return names[0]
    if len(chosen := listed(options.measure, names, "--measure")) != 1:
        raise InputError(
            f"has several measures: {some(names, 12)}; choose one with --measure "
            "(if they are sensors, give --ignore-columns for the id column)"
        )
    return chosen[0]


def _natural_order(sensor: str) -> tuple[list[str], str]:
    """Sorts 2 before 10, so that the order of sensors does not depend on the order of rows."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", sensor)], sensor
