from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.helpers import as_long, assert_reads_as
from weaver.data import read_series

SPELLINGS = [
    "%Y-%m-%dT%H:%M:%S.%f",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M:%S+05:30",
    "%Y-%m-%d %H:%M UTC",
    "'%Y-%m-%d %H:%M:%S'",
    "%Y/%m/%d %H:%M",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%m/%d/%y %H:%M",
    "%d.%m.%Y %H:%M",
    "%d-%b-%y %H:%M",
    "%d %B %Y %H:%M",
    "%a, %b %d, %Y %I:%M %p",
    "%Y%m%d%H%M",
    "%Y%m%dT%H%M%S",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_times(read, frame, spelling):
    assert_reads_as(read(frame.to_csv(date_format=spelling)), frame)


def test_midnight_without_a_clock_time(read, frame):
    assert_reads_as(read(frame.to_csv().replace(" 00:00:00", "")), frame)
    assert_reads_as(read(frame.to_csv().replace("02-01 00:00:00", "01-31 24:00")), frame)


@pytest.mark.parametrize("name", ["timestamp", None])
@pytest.mark.parametrize(("origin", "unit"), [("1970", "1s"), ("1970", "1ms"), ("1899-12-30", "1D")])
def test_times_as_numbers(read, frame, origin, unit, name):
    numbers = ((frame.index - pd.Timestamp(origin)) / pd.Timedelta(unit)).rename(name)
    assert_reads_as(read(frame.set_axis(numbers).to_csv(float_format="%.15g")), frame)


@pytest.mark.parametrize(
    "parts",
    [
        {"Date": "%m/%d/%Y", "Time": "%H:%M"},
        {"date": "%Y-%m-%d", "time": "%H:%M-%H:59"},
        {"date": "%Y%m%d", "time": "%H%M"},
        {"date": "%Y-%m-%d", "hour": "%H", "minute": "%M"},
        {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"},
        {"date": "%Y-%m-%d", "timestamp": "%Y-%m-%d %H:%M"},
    ],
    ids=str,
)
def test_times_in_several_columns(read, frame, parts):
    table = frame.assign(**{name: frame.index.strftime(spelling) for name, spelling in parts.items()})
    assert_reads_as(read(table.to_csv(index=False)), frame)


def test_times_that_need_an_option(read, refusal, frame):
    february = frame[-10:]
    saved = february.to_csv(date_format="%d/%m/%Y %H:%M")
    assert "--date-order" in refusal(saved)
    assert_reads_as(read(saved, date_order="day-first"), february)
    assert read(saved, date_order="month-first").times[0].month == 1
    odd = frame.to_csv(date_format="day %j of %Y %Hh%M")
    assert "--time-format" in refusal(odd)
    assert_reads_as(read(odd, time_format="day %j of %Y %Hh%M"), frame)
    two = frame.rename_axis("seen").assign(loaded=pd.Timestamp("2024-03-01")).to_csv()
    assert "--time-column" in refusal(two)
    assert_reads_as(read(two, time_column="seen"), frame)
    assert "no dates" in refusal(frame.to_csv(date_format="%H:%M"))


@settings(max_examples=25)
@given(st.sampled_from(["20s", "5min", "7min", "1h", "1D"]), st.booleans(), st.integers(0, 2**32 - 1))
def test_order_repeats_and_absent_steps_change_nothing(step, long, seed):
    random = np.random.default_rng(seed)
    clean = pd.DataFrame(random.integers(20, 70, (40, 2)) * 1.0, pd.date_range("2024-05-01", periods=40, freq=step))
    clean.columns = ["a", "b"]
    clean.iloc[random.integers(1, 39, 6)] = np.nan
    table = as_long(clean).dropna() if long else clean.dropna()
    series = read_series(pd.concat([table, table[:7]]).sample(frac=1, random_state=random))
    assert_reads_as(series, clean)
    assert series.step == pd.Timedelta(step)


@pytest.mark.parametrize("layout", [lambda table: table, as_long], ids=["wide", "long"])
def test_conflicting_repeats(read, refusal, frame, layout):
    table = layout(pd.concat([frame, frame[3:4] + 10, frame[4:5] * np.nan]))
    message = refusal(table)
    assert "2024-01-31 20:45" in message and "--repeats" in message
    for choice, shift in {"first": 0, "last": 10, "mean": 5}.items():
        np.testing.assert_allclose(read(table, repeats=choice).values[3:5], frame[3:5] + np.array([[shift], [0]]), 1e-6)


def test_a_clock_that_is_a_little_off(read, refusal, frame):
    seconds = pd.to_timedelta(np.random.default_rng(0).integers(-5, 6, len(frame)), "s")
    assert_reads_as(read(frame.set_axis(frame.index + seconds)), frame)
    assert "20:22:00, fall between" in refusal(frame.to_csv().replace("20:15", "20:22"))
    assert "15min apart" in refusal(frame, step="5min")
    assert "only one time" in refusal(frame[:1])


@pytest.mark.parametrize("year", ["2204", "2025", "1970", "9999", "0001"])
def test_a_stray_year_is_refused_before_it_is_filled(refusal, frame, year):
    assert year in refusal(frame.to_csv().replace("2024", year, 1))


def test_a_stray_year_in_a_long_series(refusal):
    times = pd.date_range("2023-01-01", periods=9000, freq="h").insert(9000, pd.Timestamp("2025-01-01"))
    assert "stray" in refusal(pd.DataFrame({"a": 50.0}, times))


@pytest.mark.parametrize("saved_as", ["naive", "newest first", "sorted", "long", "offsets", "typed", "utc"])
@pytest.mark.parametrize(
    ("zone", "day", "step"),
    [
        ("America/Chicago", "2024-03-10", "15min"),
        ("America/Chicago", "2024-11-03", "15min"),
        ("Europe/Berlin", "2024-03-31", "1h"),
        ("Europe/Berlin", "2024-10-27", "1h"),
    ],
)
def test_daylight_saving_keeps_rows_consecutive_on_the_wall_clock(read, zone, day, step, saved_as):
    times = pd.date_range(day, periods=24, freq=step, tz=zone)
    aware = pd.DataFrame({"a": np.arange(24) + 30.0, "b": 50.0}, times)
    naive = aware.tz_localize(None)
    sources = {
        "naive": naive.to_csv(),
        "newest first": naive[::-1].to_csv(),
        "sorted": naive.sort_index(kind="stable").to_csv(),
        "long": as_long(naive),
        "offsets": aware.sample(frac=1, random_state=0).to_csv(),
        "typed": aware,
        "utc": aware.tz_convert("UTC").to_csv(),
    }
    series = read(sources[saved_as], timezone=zone if saved_as == "utc" else None)
    assert_reads_as(series, naive)
    assert series.calendar().slot[-1] * series.step == naive.index[-1] - naive.index[-1].normalize()


def test_an_outage_of_an_hour_is_not_daylight_saving(read):
    clean = pd.DataFrame({"a": 50.0}, pd.date_range("2024-03-17", periods=24, freq="15min"))
    clean[8:12] = np.nan
    assert_reads_as(read(clean.dropna()), clean)


def test_local_midnights_stay_a_day_apart(read):
    daily = pd.DataFrame({"a": 50.0}, pd.date_range("2024-03-01", periods=20, freq="D", tz="America/Chicago"))
    series = read(daily)
    assert_reads_as(series, daily.tz_localize(None))
    assert series.calendar().slots_per_day == 1


def test_the_calendar_runs_past_the_end(read, refusal):
    series = read(np.full((3, 1), 50), start="2024-01-07T23:20", step="15min")
    calendar = series.calendar(future_steps=2)
    assert (calendar.slots_per_day, list(calendar.slot)) == (96, [93, 94, 95, 0, 1])
    assert list(calendar.weekday) == [6, 6, 6, 0, 0]
    odd = read(np.full((500, 1), 50), start="2024-01-01", step="7min").calendar()
    assert odd.slot.max() == odd.slots_per_day - 1 == 205
    spring = read(np.full((2, 1), 50), start="2024-03-10", step="1h", timezone="America/Chicago")
    assert list(spring.future_times(2).hour) == [3, 4]
    assert "together" in refusal(np.ones((3, 1)), step="5min")
    assert "a unit" in refusal(np.ones((3, 1)), start="2024-01-01", step="5")
    assert "--start" in refusal(np.ones((3, 1)), start="01/02/2024", step="5min")
    assert "--timezone" in refusal(np.ones((3, 1)), timezone="Mars/Olympus")


def test_a_longer_step_needs_resample(read, refusal, frame):
    frame = frame.round()
    frame.iloc[9, 0] = np.nan
    assert "15min apart; to combine them into steps of 1h, add --resample" in refusal(frame, step="1h")
    sums = read(frame[1:], step="1h", resample="sum")
    assert_reads_as(sums, frame[4:28].resample("1h").sum(min_count=4))
    assert "leaving out 2 incomplete" in sums.notes[-1]
    assert_reads_as(read(frame, step="30min", resample="mean"), frame.resample("30min").mean())
    assert "multiple" in refusal(frame, step="20min", resample="sum")
    assert "--step 1h" in refusal(frame, resample="sum")
    assert "no times" in refusal(frame.to_numpy(), step="1h", resample="sum")


def test_sensors_polled_in_turn_are_not_finer_readings(read, frame):
    table = as_long(frame)
    table["time"] += pd.to_timedelta(table.index // len(frame), "s")
    assert_reads_as(read(table, step="15min"), frame)


def test_resampling_across_a_clock_change(read):
    ones = pd.DataFrame({"a": 1.0}, pd.date_range("2024-11-02", periods=4 * 73, freq="15min", tz="America/Chicago"))
    assert read(ones, step="1h", resample="sum").values[:, 0].tolist() == [4] * 73
    assert read(ones, step="1D", resample="sum").values[:, 0].tolist() == [96, 100, 96]


def test_periods_are_times(read, frame):
    periods = frame.to_period("15min")
    assert_reads_as(read(periods), frame)
    assert_reads_as(read(periods.to_parquet(), "a.parquet"), frame)


def test_a_calendar_stays_small_at_short_steps(read):
    series = read(np.full((120, 1), 50), start="2024-01-01T23:59", step="1s")
    assert (series.calendar().slots_per_day, list(series.calendar().slot)) == (1440, [1439] * 60 + [0] * 60)
    assert replace(series, slots_per_day=86400).calendar().slot[-1] == 59
