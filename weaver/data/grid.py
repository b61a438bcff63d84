"""Puts readings on a regular grid of times: finds the step, sorts, merges repeats and fills absent steps."""

import re

import numpy as np
import pandas as pd

from weaver.data.daylight import HOUR, undo_jumps
from weaver.data.limits import check_size, row_blocks
from weaver.data.messages import quoted
from weaver.data.options import ReadOptions
from weaver.data.readings import Readings, Stamps, as_times
from weaver.errors import InputError

SECOND, MINUTE, WEEK = HOUR // 3600, HOUR // 60, HOUR * 168  # microseconds, like all times here
MAX_EXPANSION = 10  # steps of the grid per step that has a reading
MAX_JITTER = 0.1  # of a step


def parse_step(text: str) -> pd.Timedelta:
    try:
        step = pd.Timedelta(re.sub(r"(?<=\d) *d$", "D", text.lower())) if re.search("[a-zA-Z:]", text) else None
    except (ValueError, OverflowError):
        step = None
    if step is None or not pd.Timedelta(milliseconds=1) <= step <= pd.Timedelta(days=366):
        raise InputError(f"--step {quoted(text)} is not a length of time; give a number and a unit, such as 5min or 1h")
    return step


def format_step(step: pd.Timedelta) -> str:
    units = {"D": 24 * HOUR, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
    length = _microseconds(step)
    return next(f"{length // size}{unit}" for unit, size in units.items() if length % size == 0)


def count_times(rows: int, options: ReadOptions) -> tuple[pd.DatetimeIndex, pd.Timedelta]:
    """The times of data that has none, from `--start` and `--step`."""
    if options.start is None or options.step is None:
        raise InputError("has no times, so --start and --step must be given together")
    step = parse_step(options.step)
    try:
        start = pd.to_datetime(options.start, format="ISO8601").tz_localize(None).tz_localize(options.timezone)
        return pd.date_range(start, periods=rows, freq=step).tz_localize(None).as_unit("us"), step
    except (ValueError, OverflowError):
        raise InputError(
            f"--start {quoted(options.start)} is not a usable time; write it as 2024-01-31T06:00"
        ) from None


def regularise(readings: Readings, options: ReadOptions) -> tuple[np.ndarray, pd.DatetimeIndex, pd.Timedelta]:
    """Returns values (T, N), their wall-clock times and the step. Repairs are added to `readings.notes`."""
    assert readings.stamps is not None
    if options.timezone:
        readings.stamps = readings.stamps.in_zone(options.timezone)
    elif readings.stamps.offset is not None and not readings.stamps.offset.any():
        readings.notes.append("the times are in UTC; --timezone gives a calendar in local time")
    step = _find_step(np.unique(readings.stamps.instants), options.step)
    stamps = undo_jumps(readings, step, options.timezone)
    if step > HOUR and not ((stamps.wall - stamps.wall[0]) % step).any():  # such as local midnights
        stamps = Stamps(stamps.index, stamps.wall)
    readings.stamps = stamps

    row_of_stamp, origin = _snap(stamps, step, readings.notes)
    present, first = np.unique(row_of_stamp, return_index=True)
    _refuse_strays(present, as_times(stamps.wall[first]), step)
    steps = int(present[-1]) + 1
    check_size(steps, len(readings.sensors))
    if steps > len(present):
        readings.notes.append(f"{steps - len(present):,} absent step(s) count as missing")

    wall = origin + np.arange(steps) * step
    if stamps.offset is not None:
        wall += stamps.offset[first][np.searchsorted(present, np.arange(steps), side="right") - 1]
    times = as_times(wall)
    return _place(readings, row_of_stamp, times, options.repeats), times, pd.Timedelta(microseconds=step)


def _microseconds(step: pd.Timedelta) -> int:
    return step // pd.Timedelta(microseconds=1)


def _find_step(instants: np.ndarray, given: str | None) -> int:
    asked = None if given is None else _microseconds(parse_step(given))
    if len(instants) < 2:
        if asked is None:
            raise InputError("has only one time, so its step is unknown; give more rows, or --step")
        return asked
    gaps = np.diff(instants)
    lengths, counts = np.unique(gaps, return_counts=True)
    step = int(lengths[np.argmax(counts >= min(counts.max(), len(gaps) / 10))])  # the shortest that is common
    if (gaps % step).any():  # a logger's clock may be a little off a round step
        unit = next(unit for unit in (MINUTE, SECOND, 1) if step >= unit * (1 - 2 * MAX_JITTER))
        rounded = round(step / unit) * unit
        step = rounded if abs(rounded - step) <= 2 * MAX_JITTER * step and np.mean(gaps % step == 0) < 0.9 else step
    elif asked is not None and asked < step:
        found = format_step(pd.Timedelta(microseconds=step))
        raise InputError(f"its times are {found} apart, not --step {given}; readings are never resampled")
    return asked or step


def _snap(stamps: Stamps, step: int, notes: list[str]) -> tuple[np.ndarray, int]:
    """The row of each stamp, and the instant of row 0."""
    instants = stamps.instants
    phase = int(np.quantile(instants % step, 0.5, method="lower"))
    error = (instants - phase + step // 2) % step - step // 2
    if error.any() and min(phase, step - phase) <= MAX_JITTER * step:
        phase, error = 0, (instants + step // 2) % step - step // 2
    if (off := np.abs(error) > MAX_JITTER * step).any():
        raise InputError(
            f"{off.sum():,} time(s), such as {as_times(stamps.wall[off])[0]}, fall between its steps of "
            f"{format_step(pd.Timedelta(microseconds=step))}; correct them, resample the data, or give --step"
        )
    if error.any():
        notes.append(f"{np.count_nonzero(error):,} time(s) moved to the nearest step")
    snapped = instants - error
    return (snapped - snapped.min()) // step, int(snapped.min())


def _refuse_strays(present: np.ndarray, times: pd.DatetimeIndex, step: int) -> None:
    if len(present) < 2:
        return
    at = int(np.argmax(np.diff(present)))
    gap, steps = int(present[at + 1] - present[at]), int(present[-1]) + 1
    cuts_off_a_few = min(at + 1, len(present) - at - 1) <= max(1, len(present) // 100)
    if steps > MAX_EXPANSION * len(present) or (cuts_off_a_few and gap > max(4 * WEEK // step, 10)):
        raise InputError(
            f"its times jump from {times[at]} to {times[at + 1]}, so {len(present):,} times would fill {steps:,} steps "
            f"of {format_step(pd.Timedelta(microseconds=step))}; correct or remove stray times, or give --step"
        )


def _place(readings: Readings, row_of_stamp: np.ndarray, times: pd.DatetimeIndex, repeats: str | None) -> np.ndarray:
    assert readings.stamps is not None
    shape = (len(times), len(readings.sensors))
    if readings.columns is None:
        rows = row_of_stamp[readings.stamps.index]
        if len(rows) == len(times) and (np.diff(rows) == 1).all():
            return readings.values
        if (np.diff(rows) < 0).any():
            readings.notes.append("rows were sorted by time")
        if len(np.unique(rows)) == len(rows):
            values = np.full(shape, np.nan, np.float32)
            values[rows] = readings.values
            return values

    values = np.full(shape, np.nan, np.float32)
    flat, conflicts, surplus = values.reshape(-1), [], 0
    for positions, block in readings.cells(row_of_stamp):
        before = flat[positions]
        flat[positions] = block
        conflicts.append(positions[(flat[positions] != block) | (~np.isnan(before) & (before != block))])
        surplus += len(block)
    surplus -= sum(int(np.count_nonzero(~np.isnan(values[part]))) for part in row_blocks(*shape))
    if len(disputed := np.unique(np.concatenate(conflicts))):
        if repeats is None:
            row, column = divmod(int(disputed[0]), shape[1])
            raise InputError(
                f"sensor {quoted(readings.sensors[column])} has different readings for {times[row]} "
                f"({len(disputed):,} such conflict(s)); choose with --repeats first, last or mean, or name the "
                "columns that tell rows apart with --sensor-column or --time-column"
            )
        rivals = (pd.Series(block, at)[np.isin(at, disputed)] for at, block in readings.cells(row_of_stamp))
        flat[disputed] = pd.concat(rivals).groupby(level=0).agg(repeats).to_numpy()
        readings.notes.append(f"{len(disputed):,} conflicting repeat(s) settled by taking the {repeats}")
    if surplus:
        readings.notes.append(f"{surplus:,} repeated reading(s) merged")
    return values
