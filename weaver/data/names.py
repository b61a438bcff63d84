"""What the name of a column says about it, and how options name columns."""

import csv
import re
from collections.abc import Iterable, Sequence

from weaver.data.cells import plain_name
from weaver.data.messages import quoted, some
from weaver.data.options import ReadOptions
from weaver.errors import InputError

_SENSOR_WORD = "(sensor|detector|det|station|device|site|loop|node|link|segment|location|intersection|counter|vds|tmc)"
SENSOR_NAME = re.compile(rf"{_SENSOR_WORD}(_?(id|no|nr|num|number|name|code))?")
ID_NAME = re.compile(rf"{SENSOR_NAME.pattern}|(\w+_)?id|lane(_?(no|number))?|direction|dir")
ID_WORD = re.compile(rf"(^|_)({_SENSOR_WORD}|id|lane|direction)($|_)")
TIME_NAME = re.compile(r"(\w+_)?(time_?stamp|date_?time|date|epoch)(_utc|_local|_ms|_s)?|(unix_?)?time|ts|t|ds|step")
HOUR_NAME = re.compile("hour(_?(of_?)?day|_(beginning|ending|start))?|hr")
CALENDAR_NAME = re.compile(
    rf"year|month|day|mdate|{HOUR_NAME.pattern}|minute|second|index|week(day)?|day_?of_?week|dow|time_of_day"
)
UNNAMED = re.compile(r"\(column \d+\)|Unnamed: \d+|__index_level_\d+__")

_MEASURE_WORDS = {"speed", "volume", "flow", "occupancy", "count", "density"}
_SHORT_FORMS = {"occ": "occupancy", "vol": "volume", "spd": "speed", "counts": "count"}
_QUALIFIERS = "avg|average|mean|min|max|total|value|traffic|vehicles?|hourly|mph|kmh|kph"
_WEATHER = "temp|temperature|rain|rainfall|precip|precipitation|prcp|snow|snowfall|clouds?|humidity|wind|windspeed"
_MORE_WEATHER = "hum|dew|dewpoint|pressure|visibility|weather"
_QUALITY = "observed|samples|quality|valid|validity|confidence|imputed|status|flag|coverage|lane_points"
_SIDE_WORD = f"{_WEATHER}|{_MORE_WEATHER}|{_QUALITY}|holiday|weekend|latitude|longitude|lat|lon|lng"
_SIDE_QUALIFIER = (
    rf"{_QUALIFIERS}|\d+h?|all|air|road|surface|relative|speed|flow|depth|cover|gust|data|index|code|score|is|num|"
    r"rel|point|amount|pct|percent|percentage|mm|cm|in|c|f|k"
)
_SIDE_NAME = re.compile(rf"(({_SIDE_QUALIFIER})_)*({_SIDE_WORD})(_({_SIDE_WORD}|{_SIDE_QUALIFIER}))*")


def without_side_columns(names: list[str]) -> list[str]:
    """Leaves out weather, quality and place. Every word of a name must fit, so `Snow Hill` is still a sensor."""
    plain = set(map(plain_name, names))

    def is_side(name: str) -> bool:
        owner, _, last = name.rpartition("_")  # as in A_quality, beside A
        return bool(_SIDE_NAME.fullmatch(name) or (owner in plain and re.fullmatch(_QUALITY, last)))

    return [name for name in names if not is_side(plain_name(name))]


def measure_in(name: str) -> str | None:
    """The measure that a name such as `Lane 1 Flow` mentions."""
    words = (_SHORT_FORMS.get(word, word) for word in plain_name(name).split("_"))
    return next((word for word in words if word in _MEASURE_WORDS), None)


def is_measure(name: str) -> bool:
    """Whether the name is that of a measure and nothing else, such as `Avg Speed`."""
    others = [word for word in plain_name(name).split("_") if not re.fullmatch(_QUALIFIERS, word)]
    return len(others) == 1 and measure_in(name) is not None


def split_list(option: str | None) -> list[str]:
    return [part.strip() for part in next(csv.reader((option or "").splitlines(), skipinitialspace=True), []) if part]


def join_list(names: Iterable[str]) -> str:
    return ",".join('"' + name.replace('"', '""') + '"' if re.search('[,"]', name) else name for name in names)


def find_name(asked: str, names: Sequence[str], *, numbered: bool = False) -> str | None:
    """The name itself, in any case and spacing, or with `numbered` its place from 1."""
    if asked in names:
        return asked
    if numbered and asked.isdecimal():
        return names[int(asked) - 1] if 1 <= int(asked) <= len(names) else None
    return next((name for name in names if _squeezed(name) == _squeezed(asked)), None)


def _squeezed(name: str) -> str:
    return name.casefold().replace(" ", "").replace("_", "")


def listed(options: ReadOptions, option: str, names: Sequence[str], *, numbered: bool = False) -> list[str]:
    """The names in an option such as "A,B". None, if it was settled by earlier data that had other names."""
    value = getattr(options, option)
    asked = [value] if value in names else split_list(value)
    found = [name for part in asked if (name := find_name(part, names, numbered=numbered))]
    if len(found) == len(asked):
        return found
    if option in options.asked():
        kind = "sheet" if option == "sheet" else "column"
        raise InputError(f"--{option.replace('_', '-')} {quoted(value)} names no {kind}; there are {some(names, 12)}")
    return []
