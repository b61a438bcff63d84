"""Reads the distinct spellings of a table's times. Dates and clock times are parsed apart, as there are few of each."""

import re
from functools import reduce

import numpy as np
import pandas as pd

from weaver.data.cells import DATE, PADDING, looks_like, plain_name
from weaver.data.messages import quoted
from weaver.data.options import ReadOptions
from weaver.data.readings import Stamps
from weaver.errors import InputError

_PARTS = re.compile(
    r"(?i)^(?P<date>.*?)(?:(?:[ ,_]+|t)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[ap])?(?:\.?m\.?)? *(?P<zone>z|utc|gmt)? *(?:(?P<sign>[-+])(?P<ahead>\d\d):?(?P<and>\d\d)?)?)?$"
)
_COMPACT = r"(?i)^((?:19|20)\d\d)([01]\d)([0-3]\d)(?:[t ]?([0-2]\d):?([0-5]\d):?([0-5]\d)?)?(z?)$"
_SERIAL_DAYS = (20_000, 80_000)  # spreadsheets count days from 1899-12-30
_UNIX_SECONDS = (3e8, 4e9)


def parse_times(parts: pd.DataFrame, index: np.ndarray, options: ReadOptions, choices: dict[str, str]) -> Stamps | None:
    """The times spelled by the rows of `parts`; None if they only count steps. Adds to `choices`."""
    parts = parts.apply(lambda column: column.str.strip(PADDING))
    if options.time_format:
        text = _joined([parts[name] for name in parts], " ")
        times = _by_format(text, options.time_format)
        if times.notna().any() or "time_format" in options.asked():
            _refuse(text, times.isna())
            return Stamps.of(pd.DatetimeIndex(times), index)
    text = _join(parts)
    if text.str.fullmatch(_COMPACT).all():
        fields = text.str.extract(_COMPACT).fillna("00")
        text = fields[0] + "-" + fields[1] + "-" + fields[2] + " " + fields[3] + ":" + fields[4] + ":" + fields[5]
        text += fields[6]
    elif not looks_like(DATE, text.iloc[0]):
        numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        if numbers.notna().mean() > 0.5:
            _refuse(text, numbers.isna())
            return _from_numbers(numbers.to_numpy(np.float64), index)

    fields = text.str.extract(_PARTS)
    if fields["ahead"].nunique() > 2 and fields["second"].isna().all():  # 08:00-09:00 is an interval, not an offset
        fields[["sign", "ahead", "and"]] = np.nan
    hour, minute, ahead, minutes_ahead = (fields[name].astype(float) for name in ("hour", "minute", "ahead", "and"))
    second = fields["second"].str.replace(",", ".").astype(float).fillna(0)
    half = fields["half"].str.lower()
    _refuse(text, fields["date"].isna() | (hour > 24) | (minute > 59) | (second > 60) | (half.notna() & (hour > 12)))
    hour = hour.where(half.isna(), hour % 12 + 12 * (half == "p"))
    clock = ((hour * 60 + minute).fillna(0) * 60 + second).to_numpy()

    date_index, spellings = pd.factorize(fields["date"])
    dates, order = _parse_dates(pd.Series(spellings), options.date_order)
    _refuse(text, dates.isna().to_numpy()[date_index])
    wall = Stamps.of(pd.DatetimeIndex(dates)).wall[date_index] + np.rint(clock * 1e6).astype(np.int64)

    aware = fields["zone"].notna() | fields["sign"].notna()
    if aware.any() and not aware.all():
        raise InputError(f"some times have a UTC offset, but {quoted(text[~aware].iloc[0])} has none")
    minutes = (ahead.fillna(0) * 60 + minutes_ahead.fillna(0)).to_numpy(np.int64)
    offset = np.where(fields["sign"] == "-", -minutes, minutes) * 60_000_000 if aware.all() else None
    if order:
        choices["date_order"] = order
    return Stamps(index, wall, offset)


def _join(parts: pd.DataFrame) -> pd.Series:
    """One text per row, from a date (or year, month and day) and a clock time (or hour, minute and second)."""
    columns = [parts[name] for name in parts]
    if len(columns) > 1:
        columns = [_without_points(column) for column in columns]
    if len(columns) >= 3 and plain_name(parts.columns[0]) == "year":
        columns[:3] = [_joined(columns[:3], "-")]
    date, *clock = columns
    if clock and date.str.fullmatch(r"\d{5}").all():  # a spreadsheet's count of days
        date = pd.to_datetime(date.astype(int), unit="D", origin="1899-12-30").dt.strftime("%Y-%m-%d")
    date_only = date.str.replace(r"(?i)[ t]0?0:00(:00(\.0+)?)?$", "", regex=True) if clock else date
    if not clock or date_only.str.contains(":").any():
        return date
    if clock[0].str.contains("(?i)[:.]|[ap]m$").any():
        return date_only + " " + clock[0].str.replace(r"(?i)^(\d\d?) *([ap]m)$", r"\1:00 \2", regex=True)
    _refuse(clock[0], ~clock[0].str.fullmatch(r"\d+"))
    if clock[0].str.len().max() > 2:  # 0930
        digits = clock[0].str.zfill(4)
        return date_only + " " + digits.str[:2] + ":" + digits.str[2:]
    hour_and_more = _joined([column.str.zfill(2) for column in clock], ":")
    return _joined([date_only, hour_and_more if clock[1:] else hour_and_more + ":00"], " ")


def _without_points(column: pd.Series) -> pd.Series:
    """Whole numbers that went through floats, such as the hour 7.0, as they were."""
    if not column.str.fullmatch(r"\d+[.,]0|\d(\.\d+)?[eE]\+?\d+").all():
        return column
    return pd.to_numeric(column.str.replace(",", ".")).map("{:.12g}".format)


def _joined(columns: list[pd.Series], separator: str) -> pd.Series:
    return reduce(lambda left, right: left + separator + right, columns)


def _refuse(text: pd.Series, wrong: pd.Series | np.ndarray) -> None:
    if wrong.any():
        raise InputError(
            f"{quoted(text[wrong].iloc[0])} is not a time; correct it, or see --time-column, --date-order and "
            "--time-format"
        )


def _by_format(text: pd.Series, spelling: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=spelling, errors="coerce", utc="%z" in spelling)
    except (ValueError, re.error):
        raise InputError(f"--time-format {quoted(spelling)} is not a strptime format") from None


def _from_numbers(numbers: np.ndarray, index: np.ndarray) -> Stamps | None:
    typical = float(np.median(numbers))
    if not np.abs(numbers).max() <= 1000 * max(abs(typical), 1):
        raise InputError(f"{numbers[np.argmax(np.abs(numbers))]:g} is not a time like the others; correct it")
    for per_second in (1, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS[0] < typical / per_second < _UNIX_SECONDS[1]:
            wall = np.rint(numbers / per_second * 1e3).astype(np.int64) * 1000
            return Stamps(index, wall, np.zeros_like(wall))
    if _SERIAL_DAYS[0] < typical < _SERIAL_DAYS[1] and np.quantile(numbers, 0.01) > _SERIAL_DAYS[0]:
        return Stamps(index, np.rint((numbers - 25_569) * 86_400).astype(np.int64) * 1_000_000)
    gaps = np.diff(numbers[index])
    if len(gaps) and (gaps[0] <= 0 or not np.allclose(gaps, gaps[0], rtol=0.01)):
        raise InputError("its time column holds numbers that are neither times nor an even count; see --time-column")
    return None


def _parse_dates(spellings: pd.Series, order: str | None) -> tuple[pd.Series, str | None]:
    """Dates (NaT where there is none), and the order of day and month if the spelling depends on it."""
    text = spellings.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", "", regex=True)
    dashed = text.str.replace("[/.]", "-", regex=True)
    dates = pd.to_datetime(dashed, format="%Y-%m-%d", errors="coerce").dt.as_unit("us").copy()
    named = text.str.contains("[A-Za-z]{3}") & text.map(lambda cell: looks_like(DATE, cell) and ":" not in cell)
    if named.any():
        dates[named] = pd.to_datetime(text[named], format="mixed", dayfirst=True, errors="coerce")
    either = dashed.str.fullmatch(r"\d\d?-\d\d?-\d\d(\d\d)?")
    if not either.any():
        return dates, None

    def read(spelling: str) -> pd.Series:
        long, short = (pd.to_datetime(dashed[either], format=spelling + year, errors="coerce") for year in ("%Y", "%y"))
        return short.where(dashed[either].str.contains(r"-\d\d$"), long)

    readings = {"day-first": read("%d-%m-"), "month-first": read("%m-%d-")}
    if order is None:
        failures = {name: int(reading.isna().sum()) for name, reading in readings.items()}
        order = min(failures, key=failures.__getitem__)
        differ = readings["day-first"] != readings["month-first"]
        if max(failures.values()) == 0 and "." not in text[either].iloc[0]:  # 01.02.2024 is day-first everywhere
            if differ.any():
                example = quoted(text[either][differ].iloc[0])
                raise InputError(f"{example} may be day-first or month-first; say which with --date-order")
            dates[either] = readings[order]
            return dates, None
    dates[either] = readings[order]
    return dates, order
