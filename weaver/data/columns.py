"""Gives each column of a table its role, and reads it in the smallest form that the role allows."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from weaver.data.cells import CLOCK, DATE, MISSING, NUMBER, looks_like, plain_name
from weaver.data.limits import MAX_READINGS
from weaver.data.messages import quoted, some
from weaver.data.numbers import NumberReader, matches, trimmed
from weaver.data.options import ReadOptions
from weaver.data.tables import Table
from weaver.errors import InputError

SENSOR_NAME = re.compile(
    "(sensor|detector|det|station|device|site|loop|node|link|segment|location|intersection|counter|vds|tmc)"
    "(_?(id|no|nr|num|number|name|code))?"
)
ID_NAME = re.compile(rf"{SENSOR_NAME.pattern}|(\w+_)?id|lane(_?(no|number))?|direction|dir")
TIME_NAME = re.compile(r"(\w+_)?(time_?stamp|date_?time|date|epoch)(_utc|_local|_ms|_s)?|(unix_?)?time|ts|t|ds|step")
CALENDAR_NAMES = ("year", "month", "day", "hour", "minute", "second")
_DERIVED_NAMES = {*CALENDAR_NAMES, "index", "weekday", "day_of_week", "dayofweek", "dow", "time_of_day", "week"}
_UNNAMED = re.compile(r"\(column \d+\)|Unnamed: \d+|__index_level_\d+__")
_UNIX_TIME = r"^1\d{9}(\d{3})?$"
_SAMPLE_CELLS = 200_000


@dataclass
class Columns:
    times: dict[str, pd.Categorical]  # the columns that together spell the time
    labels: dict[str, pd.Categorical]  # those that may tell sensors apart
    numbers: np.ndarray  # float32 (R, M)
    names: list[str]  # of `numbers`
    zone: str | None = None
    left_out: list[str] = field(default_factory=list)


def listed(option: str | None, names: list[str], flag: str) -> list[str]:
    """The columns that an option such as "A,B" names."""
    if not option:
        return []
    by_lower = {name.lower(): name for name in names}
    asked = [option] if option in names else [part.strip() for part in option.split(",")]
    found = [name if name in names else by_lower.get(name.lower()) for name in asked]
    if None in found:
        raise InputError(f"{flag} {quoted(option)} names no column; the columns are {some(names, 12)}")
    return [name for name in found if name is not None]


def scan(table: Table, options: ReadOptions, reader: NumberReader) -> Columns:
    head = next(table.batches, None)
    if head is None or not head.num_rows:
        raise InputError("has no rows")
    kinds = _kinds(head)
    names = _unique_names(table.names, kinds)
    kind_of = dict(zip(names, kinds, strict=True))
    unnamed = {name for name in names if _UNNAMED.fullmatch(name)}
    # A run stores this option, and later files need not have the columns.
    ignored = options.ignored()
    usable = [name for name in names if name.lower() not in ignored]

    keys = listed(options.sensor_column, names, "--sensor-column")
    times = listed(options.time_column, names, "--time-column") or _time_columns(
        {name: kind_of[name] for name in usable if name not in keys}, options
    )
    if not times and names[0] in unnamed and names[0] in usable and kinds[0] in ("number", "unix"):
        times = names[:1]  # an index, of times or of row numbers
    rest = [name for name in usable if name not in times and name not in keys]
    labels = keys or [
        name
        for name in rest
        if name != options.measure and (kind_of[name] == "text" or ID_NAME.fullmatch(plain_name(name)))
    ]
    numbers = [
        name
        for name in rest
        if name == options.measure
        or (
            kind_of[name] in ("number", "unix", "empty")
            and not (name in labels or name in unnamed or _is_derived(name))
        )
    ]
    if nameless := [
        name for name in rest if name in names[1:] and name[0] == "(" and name in unnamed and kind_of[name] == "number"
    ]:
        raise InputError(f"{nameless[0].strip('()')} has readings but no name in the header")
    if not numbers:
        raise InputError(f"has no column of numbers among {some(names, 12)}")
    taken = {*times, *labels, *numbers}
    left_out = [name for name in names if name not in taken and not (name in unnamed and kind_of[name] == "empty")]

    position = {name: at for at, name in enumerate(names)}
    texts: dict[str, list[pd.Categorical]] = {name: [] for name in (*times, *labels)}
    blocks, cells = [], 0
    zone = getattr(head.schema.types[position[times[0]]], "tz", None) if times else None
    batches = chain([head], table.batches)
    del head
    for batch in (batch for batch in batches if batch.num_rows):
        if (cells := cells + batch.num_rows * len(numbers)) > MAX_READINGS:
            raise InputError(f"too large: over {MAX_READINGS:,} readings")
        arrays = batch.columns
        blocks.append(reader.read([arrays[position[name]] for name in numbers], numbers, table.delimiter))
        for name, parts in texts.items():
            parts.append(_encode(arrays[position[name]]))
    categories = {name: union_categoricals(texts.pop(name)) for name in list(texts)}
    return Columns(
        {name: categories[name] for name in times},
        {name: categories[name] for name in labels},
        stack(blocks),
        numbers,
        zone if zone and "/" in zone else None,
        left_out,
    )


def stack(blocks: list[np.ndarray]) -> np.ndarray:
    """Concatenates rows, freeing each block once it is copied, so that the readings are not held twice."""
    values = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), np.float32)
    end = len(values)
    while blocks:
        block = blocks.pop()
        values[end - len(block) : end] = block
        end -= len(block)
    return values


def coded(codes: np.ndarray, texts: list[str]) -> "pd.Categorical[Any]":
    return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(texts))


def _encode(column: pa.Array) -> pd.Categorical:
    """The column as an index into its distinct texts."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    encoded = column.dictionary_encode(null_encoding="encode")
    texts = pc.fill_null(encoded.dictionary.cast(pa.string()), "").dictionary_encode()
    return coded(texts.indices.take(encoded.indices).to_numpy(), texts.dictionary.to_pylist())


def _is_derived(name: str) -> bool:
    return plain_name(name) in _DERIVED_NAMES or TIME_NAME.fullmatch(plain_name(name)) is not None


def _kinds(head: pa.RecordBatch) -> list[str]:
    """What most of each column's first cells are: "date", "clock", "unix", "number", "text" or "empty"."""
    head = head.slice(0, min(1000, max(20, _SAMPLE_CELLS // head.num_columns)))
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


def _unique_names(header: list[str] | None, kinds: list[str]) -> list[str]:
    if header is None:
        sensors = iter(range(len(kinds)))
        header = [str(next(sensors)) if kind in ("number", "empty") else "" for kind in kinds]
    if sum(looks_like(DATE, name) or looks_like(CLOCK, name) for name in header) > len(header) / 2:
        raise InputError("its times run along the header; transpose it, so that each time has its own row")
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"the header has {some(twice)} more than once; rename or remove the repeats")
    return [name or f"(column {at + 1})" for at, name in enumerate(header)]


def _time_columns(kind_of: dict[str, str], options: ReadOptions) -> list[str]:
    dates, clocks = ([name for name, kind in kind_of.items() if kind == wanted] for wanted in ("date", "clock"))
    plain = {plain_name(name): name for name in kind_of}
    if len(dates) > 1:
        dates = [name for name in dates if re.search("start|begin|from", plain_name(name))] or dates
        dates = [name for name in dates if re.search("time", plain_name(name))] or dates
    if len(dates) > 1:
        raise InputError(f"the columns {some(dates)} all hold dates; choose one with --time-column")
    hours = [plain[part] for part in ("hour", "minute", "second") if part in plain]
    if not dates and all(part in plain for part in CALENDAR_NAMES[:3]):
        return [plain[part] for part in CALENDAR_NAMES[:3]] + (clocks[:1] or hours)
    dates = dates or [name for key, name in plain.items() if TIME_NAME.fullmatch(key) and name not in clocks][:1]
    if not dates and options.time_format:
        dates = [name for name, kind in kind_of.items() if kind in ("text", "clock")][:1]
    elif not dates and clocks:
        raise InputError(
            f"column {quoted(clocks[0])} has times of day but no dates; "
            "add dates, or give --ignore-columns with --start and --step"
        )
    if dates and not clocks and "time" in plain and plain["time"] not in dates:
        clocks = [plain["time"]]
    return dates + ([name for name in clocks if name not in dates][:1] or hours) if dates else []
