"""What one file settled decides how later files are read, unless they have another layout."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import as_long, assert_reads_as
from weaver.data import ReadOptions


def stored(series, **given):
    options = ReadOptions.from_dict(json.loads(json.dumps(series.options.to_dict())))
    return options.for_new_data().overridden_by(ReadOptions(**given)).to_dict()


def column(*values):
    return np.array(values, float)


@pytest.mark.parametrize(
    ("training", "later", "expected"),
    [
        (column(80, -999, 3), column(2, -999, 5), [2, np.nan, 5]),
        (column(80, 40, 3), column(1, -1, 1), [1, np.nan, 1]),
        (column(8, -4, -1, 3), column(8, -1, 30), [8, -1, 30]),
        (column(8, -4, -9999, 3), column(-9, -9999, 3), [-9, np.nan, 3]),
    ],
    ids=["a night of counts", "a new code", "signed", "signed, with a code"],
)
def test_missing_codes_are_kept(read, training, later, expected):
    np.testing.assert_array_equal(read(later, **stored(read(training))).values[:, 0], expected)


def test_missing_codes_are_judged_or_given(read, refusal):
    for values, missing in [((0.1, -1, 0.3), 1), ((50, -1, -999, 60), 2), ((4, -999, 5), 1), ((1, -1, 0, 1), 0)]:
        assert np.isnan(read(column(*values), zeros="real").values).sum() == missing
    np.testing.assert_array_equal(read(column(5, 88.8, -1), missing_codes="88.8").values[:, 0], [5, np.nan, -1])
    assert "--missing-codes" in refusal(column(1, 2), missing_codes="x")


@pytest.mark.parametrize("link", [{"Network Link Id": 17}, {}], ids=["with an id", "without"])
def test_the_id_column_is_not_guessed_again(read, frame, link):
    table = pd.DataFrame({"Day Type ID": frame.index.day, "Flow": frame["007"], "Speed": 80, **link})
    first = read(table.to_csv(), measure="flow")
    assert_reads_as(read(table[-5:].to_csv(), **stored(first)), frame[["007"]][-5:].set_axis(first.sensors, axis=1))


def test_decimal_mark_and_time_column(read, frame):
    first = read(frame.to_csv(sep=";", decimal=","))
    later = "loaded;time;007\n2024-03-01;2024-02-01 00:00;1.234\n2024-03-01;2024-02-01 00:15;987\n"
    assert read(later, **stored(first)).values[:, 0].tolist() == [1234, 987]


def test_later_files_may_have_any_other_layout(read, refusal, frame):
    in_two = frame.assign(Date=frame.index.date, Time=frame.index.time)
    layouts = [
        (frame.to_csv(), {}),
        (in_two.to_csv(index=False), {}),
        (frame.rename_axis("Date").to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"), {}),
        (frame.to_csv(date_format="day %j of %Y %Hh%M"), {"time_format": "day %j of %Y %Hh%M"}),
        (as_long(frame).assign(volume=3).to_csv(index=False), {"measure": "speed", "sensor_column": "sensor"}),
        (as_long(frame).set_axis(["stamp", "detector", "value"], axis=1).to_csv(index=False), {}),
    ]
    for saved, given in layouts:
        first = read(saved, **given)
        assert read(saved, **first.options.to_dict()).options == first.options
        for later, needed in layouts:
            assert_reads_as(read(later, **stored(first, **needed)), frame)
    assert "names no column" in refusal(frame, **stored(first, sensor_column="detector"))


def test_another_measure_keeps_its_name(read, frame):
    first = read(as_long(frame))
    for name, measure in {"value": "speed", "volume": "volume"}.items():
        assert read(as_long(frame).rename(columns={"speed": name}), **stored(first)).measure == measure


def test_the_clock_is_that_of_the_first_file(read, refusal, frame):
    berlin = frame.tz_localize("Europe/Berlin")
    local, utc = frame.to_csv(), berlin.tz_convert("UTC").to_csv()
    first = read(local)
    assert "--timezone" in refusal(utc, **stored(first))
    assert_reads_as(read(utc, **stored(first, timezone="Europe/Berlin")), frame)
    assert_reads_as(read(berlin.to_csv(), **stored(first)), frame)

    first, in_utc = read(utc), berlin.tz_convert(None)
    assert "--timezone" in refusal(local, **stored(first))
    for later in (local, utc, berlin):
        assert_reads_as(read(later, **stored(first, timezone="Europe/Berlin")), in_utc)
    assert_reads_as(read(berlin.to_csv(), **stored(first)), in_utc)


def test_resampling_is_kept(read, frame):
    first = read(frame, step="1h", resample="mean")
    hourly = frame[:28].astype(np.float32).astype(float).resample("1h").mean()
    for later in (frame, hourly):
        assert_reads_as(read(later, **stored(first)), hourly)
