"""Tables with a row for each site and day, and a column for each interval of the day."""

import re
from collections import defaultdict

import numpy as np

from weaver.data.cells import plain_name
from weaver.data.messages import quoted
from weaver.data.names import ID_WORD
from weaver.data.options import ReadOptions
from weaver.data.readings import Readings, Stamps
from weaver.errors import InputError

DAY = 1440  # minutes
FEWEST_NUMBERED = 24
_MINUTE = 60_000_000
_TIME = r"(\d\d?)(?:[:.](\d\d)(?::00)?)?[ _]*(?:([ap])(?:\.?m)?\b\.?)?"
_CLOCK_LABEL = re.compile(rf"(?i)\D*{_TIME}(?:\D+{_TIME})?\D*")  # 07:15, 7 AM, 11:00-12:00PM
_INTERVAL_LABEL = re.compile(
    r"(?i)(^|[^a-z])(h|hrs?|hours?|interval|int|slot|period|bin|min|to)([^a-z]|$)|^v00$|^0+-0*1$|^\D*00\.?00\D*$"
)


def find_intervals(names: list[str], options: ReadOptions, *, by_site: bool) -> dict[str, int]:
    """The columns that are intervals, and the minute at which each begins; none if the columns are sensors."""
    asked = options.asked().get("columns")
    if asked == "sensors":
        return {}
    if found := _by_clock(names):
        return found
    whole_day = _by_number(names)
    found = whole_day or _by_hour(names)
    if asked and not found:
        if not names or DAY % len(names):
            raise InputError(f"its {len(names)} columns of numbers do not divide a day evenly; see --ignore-columns")
        return {name: at * DAY // len(names) for at, name in enumerate(names)}
    if not found or options.columns:
        return found if options.columns == "intervals" or by_site else {}
    first, *_, last = found
    if by_site or (whole_day and _INTERVAL_LABEL.search(first)):
        return found
    if ID_WORD.search(plain_name(re.sub(r"\d", " ", first))):
        return {}
    raise InputError(
        f"has a row for each day, and the columns {quoted(first)} to {quoted(last)} may be sensors or intervals of "
        "the day; say which with --columns sensors or intervals"
    )


def unfold(days: Readings, minutes: np.ndarray) -> Readings:
    """The long table that has a row for each cell of `days`."""
    assert days.stamps is not None and days.columns is not None
    midnights = days.stamps.wall // (DAY * _MINUTE) * DAY
    wall = ((midnights[:, None] + minutes) * _MINUTE).ravel()
    index = days.stamps.index.astype(np.int32)[:, None] * len(minutes) + np.arange(len(minutes), dtype=np.int32)
    stamps = Stamps(index.ravel(), wall)  # the labels are times on the local clock, whatever offset the dates have
    return Readings(days.values.reshape(-1, 1), days.sensors, stamps, days.columns.repeat(len(minutes)))


def _by_clock(names: list[str]) -> dict[str, int]:
    sign = r"(?i)\d(:\d|[ _]*[ap]\.?m\b)" + (r"|\d[ap]$" if {"11a", "1p"} <= {name.lower() for name in names} else "")
    labels = {name: _CLOCK_LABEL.fullmatch(name) for name in names if re.search(sign, name)}
    found = {name: _start(label) for name, label in labels.items() if label}
    minutes = np.array(list(found.values()))
    if len(found) < max(2, len(names) / 2) or minutes.max() > DAY:
        return {}
    if len(np.unique(minutes)) < len(minutes):
        raise InputError("its header has several columns for one time of day; leave some out with --ignore-columns")
    turns = np.flatnonzero(np.diff(minutes) < 0)
    if len(turns) == 1 and minutes[-1] < minutes[0]:  # the last columns run past midnight
        minutes[turns[0] + 1 :] += DAY
    step = np.diff(np.sort(minutes)).min()
    ends = minutes.min() == step and minutes.max() == DAY  # 01:00 to 24:00
    return dict(zip(found, (minutes - step * ends).tolist(), strict=True))


def _start(label: re.Match[str]) -> int:
    hour, minute, half, end_hour, end_minute, end_half = label.groups("")
    if half := half.lower():
        return (int(hour) % 12 + 12 * (half == "p")) * 60 + int(minute or 0)
    if end_half:  # the half of the day is written only after the end
        start, end = (int(h) % 12 * 60 + int(m or 0) for h, m in ((hour, minute), (end_hour, end_minute)))
        return (start + 720 * ((end_half.lower() == "p") != (start > end))) % DAY
    return int(hour) * 60 + int(minute or 0)


def _by_hour(names: list[str]) -> dict[str, int]:
    """Part of a day, as in H07 to H18."""
    hours = {
        name: int(hour[1]) for name in names if (hour := re.fullmatch(r"(?i)(?:h|hr|hour)[ _]?([01]?\d|2[0-3])", name))
    }
    in_a_row = len(hours) >= max(6, len(names) / 2) and (np.diff(sorted(hours.values())) == 1).all()
    return {name: hour * 60 for name, hour in hours.items()} if in_a_row else {}


def _by_number(names: list[str]) -> dict[str, int]:
    """Names that differ only in numbers which run through a whole day: V00 to V95, 1 to 24, or 0000 to 2345."""
    alike = defaultdict(list)
    for name in names:
        if re.search("[0-9]", name) and not re.search("[0-9]{7}", name):
            alike[re.sub("[0-9]+", "0", name)].append(name)
    group = max(alike.values(), key=len, default=[])
    if len(group) < FEWEST_NUMBERED or DAY % len(group):
        return {}
    step = DAY // len(group)
    first, second = np.array([[*map(int, re.findall("[0-9]+", name)), 0][:2] for name in group]).T
    for minutes in (first * step, second * step, first // 100 * 60 + first % 100, first * 60 + second, first):
        if minutes.min() in (0, step) and (np.diff(np.sort(minutes)) == step).all():
            return dict(zip(group, (minutes - minutes.min()).tolist(), strict=True))
    return {}
