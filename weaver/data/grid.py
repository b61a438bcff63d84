"""Puts readings on a regular grid of times: finds the step, sorts, merges repeats and fills absent steps."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from weaver.data.daylight import HOUR, undo_jumps
from weaver.data.limits import check_size, row_blocks
from weaver.data.messages import quoted
from weaver.data.options import ReadOptions
from weaver.data.readings import Findings, Readings, Stamps, as_times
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


def day_stamps(rows: int, slots: int, options: ReadOptions) -> Stamps:
    """The times of an array with `slots` rows for each day, which need not reach through the night."""
    if options.step is None and (24 * HOUR) % (slots * MINUTE):
        raise InputError(f"its {slots} slots do not divide a day into whole minutes; give --step")
    step = _microseconds(parse_step(options.step)) if options.step else 24 * HOUR // slots
    if step * slots > 24 * HOUR:
        raise InputError(f"{slots} slots of --step {options.step} are longer than a day")
    start = Stamps.of(count_times(1, replace(options, step="1D"))[0]).wall[0]
    day, slot = np.divmod(np.arange(rows), slots)
    return Stamps(np.arange(rows), start + day * 24 * HOUR + slot * step)


def regularise(
    readings: Readings, options: ReadOptions, findings: Findings
) -> tuple[np.ndarray, pd.DatetimeIndex, pd.Timedelta]:
    """Returns values (T, N), their wall-clock times and the step."""
    assert readings.stamps is not None
    notes, readings.stamps = findings.notes, _on_clock(readings.stamps, options, findings)
    step = _find_step(np.unique(readings.stamps.instants), options.step)
    stamps = undo_jumps(readings, step, options.timezone, notes)
    if step > HOUR and not ((stamps.wall - stamps.wall[0]) % step).any():  # such as local midnights
        stamps = Stamps(stamps.index, stamps.wall)
    readings.stamps = stamps

    row_of_stamp, origin = _snap(stamps, step, notes)
    present, first = np.unique(row_of_stamp, return_index=True)
    _refuse_strays(present, as_times(stamps.wall[first]), step)
    steps = int(present[-1]) + 1
    check_size(steps, len(readings.sensors))
    if steps > len(present):
        notes.append(f"{steps - len(present):,} absent step(s) count as missing")

    wall = origin + np.arange(steps) * step
    if stamps.offset is not None:
        wall += stamps.offset[first][np.searchsorted(present, np.arange(steps), side="right") - 1]
    times = as_times(wall)
    return _place(readings, row_of_stamp, times, options.repeats, notes), times, pd.Timedelta(microseconds=step)


def _on_clock(stamps: Stamps, options: ReadOptions, findings: Findings) -> Stamps:
    """The times on the clock that the calendar follows, which later data must share with the first."""
    in_utc = stamps.offset is not None and not stamps.offset.any()
    findings.choices["clock"] = clock = options.clock or ("utc" if in_utc and not options.timezone else "local")
    if clock == "local":
        if in_utc and not options.timezone:
            raise InputError(
                "its times are in UTC, but the training data had local times; "
                "name the sensors' zone with --timezone, such as Europe/Berlin"
            )
        return stamps.in_zone(options.timezone) if options.timezone else stamps
    if stamps.offset is None:
        if not options.timezone:
            raise InputError(
                "its times name no zone, but the training data's were in UTC; "
                "say which they are in with --timezone, such as UTC or Europe/Berlin"
            )
        summer = np.ones(len(stamps.wall), bool)
        local = as_times(stamps.wall).tz_localize(options.timezone, ambiguous=summer, nonexistent="shift_forward")
        stamps = Stamps.of(local, stamps.index)
    if options.clock is None:
        findings.notes.append("the times are in UTC; --timezone gives a calendar in local time")
    return stamps.in_zone("UTC")


def _microseconds(step: pd.Timedelta) -> int:
    return step // pd.Timedelta(microseconds=1)


def _show_step(step: int) -> str:
    return format_step(pd.Timedelta(microseconds=step))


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
        raise InputError(f"its times are {_show_step(step)} apart, and cannot be split into steps of {given}")
    # Times that crowd around each step are jitter; those that are spread through it are finer readings.
    if asked is not None and 2 * step <= asked and gaps[gaps <= 2 * step].sum() > gaps[gaps <= asked].sum() / 2:
        raise InputError(
            f"its times are {_show_step(step)} apart; to combine them into steps of {given}, "
            "add --resample sum (for counts) or --resample mean (for speeds)"
        )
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
            f"{_show_step(step)}; correct or remove them, or give the right --step"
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
            f"of {_show_step(step)}; correct or remove stray times, or give --step"
        )


def _place(
    readings: Readings, row_of_stamp: np.ndarray, times: pd.DatetimeIndex, repeats: str | None, notes: list[str]
) -> np.ndarray:
    assert readings.stamps is not None
    shape = (len(times), len(readings.sensors))
    if readings.columns is None:
        rows = row_of_stamp[readings.stamps.index]
        if len(rows) == len(times) and (np.diff(rows) == 1).all():
            return readings.values
        if (np.diff(rows) < 0).any():
            notes.append("rows were sorted by time")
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
        notes.append(f"{len(disputed):,} conflicting repeat(s) settled by taking the {repeats}")
    if surplus:
        notes.append(f"{surplus:,} repeated reading(s) merged")
    return values
