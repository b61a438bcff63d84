"""Decides from a table's header and first rows which columns hold times, ids and readings."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaver.data.cells import CLOCK, DATE, DAY_SPELLING, MISSING, NUMBER, looks_like, plain_name
from weaver.data.day_rows import FEWEST_NUMBERED, find_intervals
from weaver.data.messages import NoSeries, quoted, some
from weaver.data.names import (
    CALENDAR_NAME,
    HOUR_NAME,
    ID_NAME,
    ID_WORD,
    TIME_NAME,
    UNNAMED,
    find_name,
    listed,
    measure_in,
    split_list,
    without_side_columns,
)
from weaver.data.numbers import matches, trimmed
from weaver.data.options import ReadOptions
from weaver.data.tables import Table
from weaver.errors import InputError

_NUMERIC = ("number", "unix", "empty")
_UNIX_TIME = r"^1\d{9}(\d{3})?$"
_DAY_AND_REST = re.compile(rf"(?i)([a-z]+,? +)?(?P<day>{DAY_SPELLING}|\d{{8}}|\d{{5}})(?P<rest>\D.*|)")
_TRANSPOSED = "its times run along the header; transpose it, so that each time has its own row"
_MIDNIGHT = re.compile(r"(?i)|[ t](0?0:00(:00(\.0+)?)?( ?z| ?[-+][\d:]+)?|12:00(:00)? ?am)")


@dataclass(frozen=True)
class Roles:
    names: list[str]  # of all columns, in order
    times: list[str]  # those that together spell the time
    labels: list[str]  # those that may tell sensors apart
    numbers: list[str]
    left_out: list[str]
    ignored: dict[str, str | None]  # the column, if any, of each entry of --ignore-columns
    headerless: bool
    keyed: bool  # --sensor-column chose the labels
    measure: str | None  # the column that --measure names
    minutes: np.ndarray | None  # in a table with a row per day, when each of `numbers` begins


def assign_roles(table: Table, options: ReadOptions, *, part: bool) -> Roles:
    """A table that is `part` of a folder or workbook must have times, and raises `NoSeries` otherwise."""
    kinds = _kinds(table.head)
    names = _unique_names(table.names or _headerless_names(kinds, options))
    kind_of = dict(zip(names, kinds, strict=True))
    if 2 * sum(looks_like(DATE, name) for name in names) > len(names):
        raise InputError(_TRANSPOSED)
    unnamed = {name for name in names if UNNAMED.fullmatch(name)}
    numbered = table.numbered and not _counts_numbers_only(options)
    measure = find_name(options.measure, names, numbered=numbered) if options.measure else None
    # A list of locations lacks the columns that the options name, which is no fault of the options.
    if part and (not _may_have_times(kind_of, options) or _lists_places(table.head, kind_of)):
        raise NoSeries("has no times")
    keys = listed(options, "sensor_column", names, numbered=numbered)
    ignored = {entry: find_name(entry, names, numbered=numbered) for entry in split_list(options.ignore_columns)}
    dropped = {*ignored.values(), *keys} - {measure}
    usable = {name: kind for name, kind in kind_of.items() if name not in dropped}

    clock_header = 2 * sum(looks_like(CLOCK, name) for name in names) > len(names)
    times = _find_times(listed(options, "time_column", names, numbered=numbered), usable, options, clock_header)
    if not times and names[0] in unnamed and usable.get(names[0]) in ("number", "unix"):
        times = names[:1]  # an index, of times or of row numbers
    rest = {name: kind for name, kind in usable.items() if name not in times}
    labels, numbers = _labels_and_numbers(rest, measure)
    if options.columns != "sensors" and measure is None:
        numbers = without_side_columns(numbers) or numbers

    intervals: dict[str, int] = {}
    if times and _holds_days(table.head, names, times):
        by_site = bool(keys) or any(ID_WORD.search(plain_name(name)) for name in rest if not re.search(r"\d", name))
        intervals = find_intervals(numbers, options, by_site=by_site or _repeats(table.head, names, times))
    elif options.asked().get("columns") == "intervals":
        raise InputError("--columns intervals needs a column of dates without times of day")
    if intervals:  # whatever else a row holds may be part of its id, unless it sums the day up
        others = [name for name in numbers if name not in intervals and kind_of[name] != "empty"]
        labels += [name for name in others if not measure_in(name) and not re.search("(?i)total|sum|a?adt", name)]
        numbers, times = list(intervals), times[: 3 if plain_name(times[0]) == "year" else 1]
    elif clock_header:
        raise InputError(_TRANSPOSED)
    elif nameless := [
        name for name in names[1:] if name in unnamed and name[0] == "(" and usable.get(name) == "number"
    ]:
        raise InputError(f"{nameless[0].strip('()')} has readings but no name in the header")
    if part and not (times and numbers):
        raise NoSeries("has no readings with times")

    taken = {*times, *(keys or labels), *numbers}
    left_out = [name for name in names if name not in taken and not (name in unnamed and kind_of[name] == "empty")]
    if measure and measure in numbers and not intervals and not measure.isdecimal():
        numbers = [measure]  # the others need not be read
    minutes = np.array(list(intervals.values())) if intervals else None
    return Roles(
        names, times, keys or labels, numbers, left_out, ignored, table.names is None, bool(keys), measure, minutes
    )


def _find_times(named: list[str], kind_of: dict[str, str], options: ReadOptions, clock_header: bool) -> list[str]:
    if "time_column" in options.asked():
        return named
    if named and kind_of.get(named[0]) != "date" and "date" in kind_of.values():
        named = []  # earlier data had its dates under this name, and this table has them elsewhere
    times = named or _time_columns(kind_of, options)
    if len(times) != 1 or clock_header:
        return times
    return times + _clock_columns({name: kind for name, kind in kind_of.items() if name not in times})


def _labels_and_numbers(kind_of: dict[str, str], measure: str | None) -> tuple[list[str], list[str]]:
    labels, numbers = [], []
    for name, kind in kind_of.items():
        if name == measure:
            numbers.append(name)
        elif kind == "text" or ID_NAME.fullmatch(plain_name(name)):
            labels.append(name)
        elif kind in _NUMERIC and not UNNAMED.fullmatch(name) and not _is_derived(name):
            numbers.append(name)
    return labels, numbers


def _may_have_times(kind_of: dict[str, str], options: ReadOptions) -> bool:
    if options.time_format or {"date", "clock", "unix"} & set(kind_of.values()):
        return True
    return any(map(_is_derived, kind_of)) or any(name in kind_of for name in split_list(options.time_column))


def _lists_places(head: pa.RecordBatch, kind_of: dict[str, str]) -> bool:
    """Whether the rows are sensors with their coordinates, and the dates merely those of their installation."""
    names, dates = list(kind_of), [name for name, kind in kind_of.items() if kind == "date"]
    if len(names) >= FEWEST_NUMBERED or not dates or not {"lat", "latitude"} & set(map(plain_name, names)):
        return False
    ids = [column for name, column in zip(names, head.columns, strict=True) if ID_NAME.fullmatch(plain_name(name))]
    once_each = bool(ids) and len(ids[0].unique()) == head.num_rows
    return once_each and len(head.column(names.index(dates[0])).unique()) > 1 and _holds_days(head, names, dates[:1])


def _is_derived(name: str) -> bool:
    return any(pattern.fullmatch(plain_name(name)) for pattern in (CALENDAR_NAME, TIME_NAME))


def _kinds(head: pa.RecordBatch) -> list[str]:
    """What most of each column's first cells are: "date", "clock", "unix", "number", "text" or "empty"."""
    nothing = pa.nulls(head.num_rows, pa.string())
    plain = [nothing if pa.types.is_nested(column.type) else column.cast(pa.string()) for column in head.columns]
    cells = trimmed(pa.concat_arrays(plain))
    filled, dates, clocks, numbers = (
        matches(cells, pattern).reshape(head.num_columns, -1).sum(1) for pattern in (MISSING, DATE, CLOCK, NUMBER)
    )
    filled = head.num_rows - filled
    tests = [filled == 0, 2 * dates >= filled, 2 * clocks >= filled, 2 * numbers >= filled]
    kinds = np.select(tests, ["empty", "date", "clock", "number"], "text").tolist()
    return ["unix", *kinds[1:]] if matches(cells[: head.num_rows], _UNIX_TIME).all() else kinds


def _counts_numbers_only(options: ReadOptions) -> bool:
    """Runs of formats 1 and 2 numbered a headerless table's numeric columns from 0. Later ones store names."""
    stored = (
        getattr(options, name) for name in {"measure", "sensor_column", "ignore_columns"} - options.asked().keys()
    )
    return any(part.isdecimal() for value in stored for part in split_list(value))


def _headerless_names(kinds: list[str], options: ReadOptions) -> list[str]:
    numeric = [at for at, kind in enumerate(kinds) if kind in ("number", "empty")]
    from_zero = _counts_numbers_only(options)
    name_of = {at: str(count) if from_zero else f"column {at + 1}" for count, at in enumerate(numeric)}
    return [name_of.get(at, "") for at in range(len(kinds))]


def _unique_names(header: list[str]) -> list[str]:
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"the header has {some(twice)} more than once; rename or remove the repeats")
    return [name or f"(column {at + 1})" for at, name in enumerate(header)]


def _time_columns(kind_of: dict[str, str], options: ReadOptions) -> list[str]:
    """The column of dates, with or without times of day; or else all the columns from the year down."""
    dates, clocks = ([name for name, kind in kind_of.items() if kind == wanted] for wanted in ("date", "clock"))
    plain = {plain_name(name): name for name in kind_of}
    if len(dates) > 1:
        dates = [name for name in dates if re.search("start|begin|from", plain_name(name))] or dates
        dates = [name for name in dates if re.search("time", plain_name(name))] or dates
    if len(dates) > 1:
        raise InputError(f"the columns {some(dates)} all hold dates; choose one with --time-column")
    if not dates and plain.keys() >= {"year", "month", "day"}:
        return [plain["year"], plain["month"], plain["day"], *_clock_columns(kind_of)]
    dates = dates or [name for key, name in plain.items() if TIME_NAME.fullmatch(key) and name not in clocks][:1]
    if not dates and options.time_format:
        dates = [name for name, kind in kind_of.items() if kind in ("text", "clock")][:1]
    elif not dates and clocks:
        raise InputError(
            f"column {quoted(clocks[0])} has times of day but no dates; "
            "if each column is a day, transpose it; otherwise add dates, or give --ignore-columns, --start and --step"
        )
    return dates


def _clock_columns(kind_of: dict[str, str]) -> list[str]:
    """The column of times of day, or those of the hour, minute and second."""
    plain = {"hour" if HOUR_NAME.fullmatch(key := plain_name(name)) else key: name for name in reversed(kind_of)}
    clocks = [name for name, kind in kind_of.items() if kind == "clock"] + ([plain["time"]] if "time" in plain else [])
    return clocks[:1] or [plain[part] for part in ("hour", "minute", "second") if part in plain]


def _holds_days(head: pa.RecordBatch, names: list[str], times: list[str]) -> bool:
    """Whether the times are dates: with no time of day, or with the same one on different days."""
    date_parts = 3 if plain_name(times[0]) == "year" else 1
    spelled = [trimmed(head.column(names.index(name))) for name in times]
    dates = pc.binary_join_element_wise(*spelled[:date_parts], "-").to_pylist()
    rows = pc.binary_join_element_wise(pa.array(dates), *spelled[date_parts:], " ").to_pylist()
    found = [match for row in set(rows) if (match := _DAY_AND_REST.fullmatch(row))]
    if 2 * len(found) <= len(set(rows)):
        return False
    days, rests = ({match[part] for match in found} for part in ("day", "rest"))
    return all(map(_MIDNIGHT.fullmatch, rests)) or (len(rests) == 1 and len(days) > 1)


def _repeats(head: pa.RecordBatch, names: list[str], times: list[str]) -> bool:
    days = set(zip(*(head.column(names.index(name)).to_pylist() for name in times), strict=True))
    return head.num_rows >= 1.5 * len(days)
