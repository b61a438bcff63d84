"""Public holidays: those of a region, or the dates in a file."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from weaver.checked import Checked
from weaver.data.cells import DAY_SPELLING, MISSING, looks_like, plain_name
from weaver.data.messages import printable, quoted, reading
from weaver.data.options import ReadOptions
from weaver.data.readings import as_times
from weaver.data.timestamps import parse_times
from weaver.errors import InputError

_DATE_IN_LINE = re.compile(rf"(?i)(?<![\w.])({DAY_SPELLING}|(?:19|20)\d{{6}})(?!\d)")
_NO_HOLIDAY = r"(?i)^(0([.,]0)?|false|no|n)$"


@dataclass(frozen=True)
class Holidays(Checked):
    """Plain data, so `dataclasses.asdict` and `from_dict` store it. A region's holidays are known for any year."""

    region: str | None = None
    dates: tuple[str, ...] = ()  # as 2024-12-25

    def on(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Which of these wall-clock times fall on a holiday: bool (T,)."""
        regional = _of_region(self.region, times.year.unique().tolist()) if self.region else ()
        return np.isin(times.to_numpy().astype("datetime64[D]"), np.array([*self.dates, *regional], "datetime64[D]"))

    def beside(self, known: "Holidays | None") -> "Holidays":
        """With the known dates too, and the known region unless these name one."""
        known = known or Holidays()
        return Holidays(self.region or known.region, tuple(sorted({*known.dates, *self.dates})))


def read_holidays(source: str | os.PathLike[str] | Iterable[str | date], date_order: str | None = None) -> Holidays:
    """The holidays of a region such as US-MN, of a text file with a date on each line, or of a list of dates."""
    if isinstance(source, str) and re.fullmatch(r"\d{4}-\d\d-\d\d[-\d,: T]*", source):  # as --holidays lists them
        source = source.split(",")
    if not isinstance(source, str | os.PathLike):
        with reading("the holidays"):
            return _from_lines([str(day) for day in source], date_order)
    name = os.fspath(source)
    if (path := Path(name).expanduser()).is_file():
        with reading(name):
            # Only the dates count, and they are ASCII; the names beside them may be in any encoding.
            return _from_lines(path.read_text("utf-8-sig", errors="replace").splitlines(), date_order)
    _of_region(name, [])
    return Holidays(region=name)


def _of_region(region: str, years: list[int]) -> Collection[date]:
    from holidays import country_holidays

    country, _, subdivision = region.upper().replace("_", "-").partition("-")
    try:
        if re.fullmatch("[A-Z]{2,3}", country):
            return country_holidays(country, subdivision or None, years)
    except NotImplementedError:
        pass
    raise InputError(
        f"--holidays {printable(region)}: no such file, nor a known region; "
        "give a file of dates, or an ISO 3166 code such as US, US-MN or DE-BY"
    )


def _from_lines(lines: list[str], date_order: str | None) -> Holidays:
    lines = [line for line in lines if re.search(r"\w", line) and not line.lstrip().startswith("#")]
    first = next((at for at, line in enumerate(lines) if _DATE_IN_LINE.search(line)), None)
    if first is None:
        raise InputError("holds no date; write one on each line, as 2024-12-25")
    # A calendar or an export has a line for ordinary days too, and a column that marks the holidays.
    header = [plain_name(cell) for cell in _cells(lines[first - 1])] if first else []
    mark = next((header.index(name) for name in ("is_holiday", "holiday") if name in header), None)
    days: list[str] = []
    for line in lines[first:]:
        if len(found := {match[1] for match in _DATE_IN_LINE.finditer(line)}) != 1:
            raise InputError(f"the line {quoted(line)} has {len(found)} dates; write one on each line")
        cell = "yes" if mark is None else "".join(_cells(line)[mark : mark + 1])
        if not looks_like(MISSING, cell) and not looks_like(_NO_HOLIDAY, cell):
            days += found
    if not days:
        raise InputError("its holiday column marks no date")
    days = [re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", day) for day in days]
    options = ReadOptions.from_dict({"date_order": date_order})
    stamps = parse_times(pd.DataFrame({"date": days}), np.arange(len(days)), options, {})
    assert stamps is not None
    return Holidays(dates=tuple(as_times(np.unique(stamps.wall)).strftime("%Y-%m-%d")))


def _cells(line: str) -> list[str]:
    return re.split(r'[,;\t|](?=(?:[^"]*"[^"]*")*[^"]*$)', line)  # at separators outside quotes
