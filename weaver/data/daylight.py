"""Finds daylight-saving jumps in times that carry no UTC offset, and gives them offsets that undo the jumps."""

import numpy as np
import pandas as pd

from weaver.data.readings import Readings, Stamps, as_times

HOUR = 3_600_000_000
# One zone for each common rule. All of them change the clock early on a Sunday.
ZONES = ("America/New_York", "Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland")


def undo_jumps(readings: Readings, step: int, zone: str | None, notes: list[str]) -> Stamps:
    """A jump counts only where the rows show it and a real clock made it: exactly that hour is absent, or doubled."""
    stamps = readings.stamps
    assert stamps is not None
    if stamps.offset is not None or HOUR % step:
        return stamps
    wall, index = stamps.wall, stamps.index
    offset = np.zeros_like(wall)
    distinct = np.unique(wall)
    gaps = distinct[:-1][np.diff(distinct) == HOUR + step] + step
    for start in gaps[_changing(gaps, zone, skipped=True) & _changing(gaps + HOUR - step, zone, skipped=True)]:
        offset[wall >= start] += HOUR
        notes.append(f"the clock skips an hour at {_show(start)} (daylight saving); no readings are missing")

    for start in np.unique(distinct[_changing(distinct, zone, skipped=False)] // HOUR * HOUR):
        inside = (wall >= start) & (wall < start + HOUR)
        rows = np.flatnonzero(inside[index])
        again = rows[_second_pass(readings, rows, wall[index[rows]])]
        if len(again):
            offset[wall >= start + HOUR] -= HOUR
            copied, position = np.unique(index[again], return_inverse=True)
            index = index.astype(np.int32)
            index[again] = len(wall) + position
            wall, offset = np.append(wall, wall[copied]), np.append(offset, offset[copied] - HOUR)
            notes.append(f"the hour from {_show(start)} comes twice (daylight saving); kept in the file's order")
    return Stamps(index, wall, offset)


def _changing(wall: np.ndarray, zone: str | None, *, skipped: bool) -> np.ndarray:
    """Which of these times a clock change skips, or else repeats."""
    times = as_times(wall)
    candidates = np.flatnonzero((times.day_of_week == 6) & (times.hour < 4)) if zone is None else np.arange(len(wall))
    found = np.zeros(len(wall), bool)
    for name in (ZONES if zone is None else (zone,)) if len(candidates) else ():
        if skipped:
            local = times[candidates].tz_localize(name, ambiguous=np.ones(len(candidates), bool), nonexistent="NaT")
        else:
            local = times[candidates].tz_localize(name, ambiguous="NaT", nonexistent="shift_forward")
        found[candidates] |= local.isna()
    return found


def _second_pass(readings: Readings, rows: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """Which of the rows in a repeatable hour belong to its second pass; none, if it is there only once."""
    assert readings.stamps is not None
    table = pd.DataFrame({"wall": wall, "sensor": 0 if readings.columns is None else readings.columns[rows]})
    table["reading"] = np.unique(readings.values[rows].view(np.int32), axis=0, return_inverse=True)[1].ravel()
    first, last = readings.stamps.wall[readings.stamps.index[[0, -1]]]
    if first > last:  # newest first
        table = table[::-1]
    same_time = table.groupby(["sensor", "wall"])["reading"]
    differs, count = table["reading"] != same_time.transform("first"), same_time.transform("size")
    if not differs.any() or (count > 1).mean() <= 0.5:
        return np.zeros(len(rows), bool)
    clock_went_back = table["wall"] < table.groupby("sensor")["wall"].cummax()
    repeated = (count > 1) & (same_time.cumcount() == count - 1)
    return (differs | repeated | (clock_went_back & (count == 1))).sort_index().to_numpy()


def _show(wall: int) -> str:
    return f"{pd.Timestamp(wall, unit='us'):%Y-%m-%d %H:%M}"
