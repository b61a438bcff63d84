from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from weaver.data import Plausibility, Series, split_windows

STEP = pd.Timedelta(minutes=15)
DAYS = 14
MORNING = 96 * DAYS + 20  # the row of 05:00 on the day after training


def traffic(kind):
    """Fifteen days of four sensors. Of the counters, D is very quiet."""
    random = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=96 * (DAYS + 1), freq=STEP)
    rush = np.exp(-(((np.arange(len(times)) % 96 - 40) / 14) ** 2))[:, None]
    values = {
        "counts": random.poisson((0.08 + rush) * [140, 280, 90, 2]),
        "speeds": 105 - 40 * rush + random.normal(0, 3, (len(times), 4)),
        "occupancy": (0.02 + 0.15 * rush) * random.uniform(0.8, 1.2, (len(times), 4)),
        "signed": 30 * (rush - 0.5) + random.normal(0, 3, (len(times), 4)),
    }[kind]
    return Series(values.astype(np.float32), tuple("ABCD"), times, STEP)


def fitted(series):
    return Plausibility.from_arrays(Plausibility.fit(series.head(96 * DAYS)).to_arrays())


def from_averages(series):
    span = series.values[: 96 * DAYS]
    return Plausibility.from_averages(span.reshape(DAYS, 96, 4).mean(0), span.std(), nonnegative=span.min() >= 0)


def window(series, rows=12):
    span = slice(MORNING, MORNING + rows)
    return replace(series, values=series.values[span].copy(), times=series.times[span])


@pytest.fixture(params=[fitted, from_averages])
def limits_of(request):
    return request.param


@pytest.mark.parametrize("kind", ["counts", "speeds", "occupancy", "signed"])
def test_ordinary_readings_pass_untouched(limits_of, kind):
    series = traffic(kind)
    for part in (series, window(series)):
        screened = limits_of(series).screen(part)
        assert screened.series is part and screened.notes == ()


@pytest.mark.parametrize("rows", [[11], [0], [4, 5, 6], list(range(12))], ids=str)
@pytest.mark.parametrize(
    ("kind", "code"),
    [("counts", 65535), ("counts", 9999), ("counts", -1), ("counts", 123456), ("speeds", 999), ("speeds", 255),
     ("occupancy", 255), ("signed", -9999), ("signed", 3e38)],
)  # fmt: skip
def test_error_codes_are_left_out_and_named(limits_of, kind, code, rows):
    series = traffic(kind)
    latest = window(series)
    latest.values[rows, 1] = code
    screened = limits_of(series).screen(latest)
    assert screened.cells.tolist() == np.argwhere(np.isnan(screened.series.values)).tolist() == [[r, 1] for r in rows]
    assert f"{code:g} from 'B' at {latest.times[rows[0]]}" in screened.notes[0]
    assert latest.values[rows[0], 1] == np.float32(code)


def test_a_lone_spike_needs_no_known_code(limits_of):
    series = traffic("speeds")
    series.values[700, 2] = 412
    assert limits_of(series).screen(series).cells.tolist() == [[700, 2]]


@pytest.mark.parametrize("share", [0.002, 0.1])
def test_faults_in_the_training_span_do_not_widen_the_limits(share):
    series, random = traffic("counts"), np.random.default_rng(1)
    rows = np.flatnonzero(random.random(len(series.values)) < share)
    series.values[rows, 0] = random.integers(20_000, 70_000, len(rows))
    assert fitted(series).screen(series).cells.tolist() == [[row, 0] for row in rows]


@pytest.mark.parametrize(
    ("kind", "sensor", "event"),
    [
        ("speeds", 0, [60, 12, 3, 0, 4]),
        ("speeds", 0, [2]),
        ("occupancy", 0, [0.55, 0.8, 0.9, 0.7]),
        ("counts", 0, [400, 999, 1400, 1100]),
        ("counts", 0, [1200, 1200]),
        ("counts", 3, [160, 190, 170, 210]),
        ("counts", 3, [160]),
    ],
    ids=["jam", "jam begins", "occupancy in a jam", "stadium", "sudden surge", "quiet sensor", "quiet sensor wakes"],
)
def test_real_events_are_believed(limits_of, kind, sensor, event):
    series = traffic(kind)
    latest = window(series)
    latest.values[-len(event) :, sensor] = event
    assert limits_of(series).screen(latest).notes == ()


def test_large_and_dead_sensors():
    series = traffic("counts")
    series.values[:, 1] *= 1000
    series.values[: 96 * DAYS, 2] = np.nan
    series.values[-5, [0, 2]] = 50_000
    assert fitted(series).screen(series).cells.tolist() == [[len(series.values) - 5, 0], [len(series.values) - 5, 2]]


@pytest.mark.parametrize(("kind", "factor"), [("counts", 4), ("counts", 60), ("occupancy", 100), ("occupancy", 0.01)])
def test_other_units_are_reported_and_not_blanked(limits_of, kind, factor):
    series = traffic(kind)
    latest = window(series)
    latest.values[:] *= factor
    latest.values[:, 3] = np.nan
    latest.values[5, 0] = 1e9
    screened = limits_of(series).screen(latest)
    assert screened.factor == pytest.approx(factor, rel=0.25) and "times the usual" in screened.notes[1]
    assert screened.cells.tolist() == [[5, 0]]


def test_days_off_are_no_change_of_units(limits_of):
    series = traffic("counts")
    series.values[(series.times.day_of_week >= 5) | (series.times.day == 15)] //= 5
    assert limits_of(series).screen(window(series, rows=40)).notes == ()


def test_a_fault_at_every_sensor_is_no_change_of_units(limits_of):
    series = traffic("counts")
    latest = window(series)
    latest.values[:] = 50_000
    assert np.isnan(limits_of(series).screen(latest).series.values).all()


def test_kilometres_for_miles():
    series = traffic("speeds")
    night = replace(series.head(12), values=series.values[:12] * 1.609)
    assert fitted(series).screen(night).factor == pytest.approx(1.609, rel=0.05)


@settings(max_examples=40)
@given(arrays(np.float32, (6, 4), elements=st.floats(width=32, allow_infinity=False)))
def test_screening_only_ever_blanks(values):
    series = Series(values, tuple("ABCD"))
    for limits in (Plausibility.fit(series), fitted(traffic("counts"))):
        screened = limits.screen(series)
        expected = values.copy()
        expected[tuple(screened.cells.T)] = np.nan
        np.testing.assert_array_equal(screened.series.values, expected)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("PEMS08/PEMS08.npz", {"preset": "pems08"}),
        ("METR-LA/metr-la.h5", {}),
        ("as-saved/pems-bay-march.csv", {}),
        ("as-saved/long-counts.parquet", {}),
        *(("as-saved/per-detector", {"measure": measure}) for measure in ("speed", "volume", "occupancy")),
    ],
)
def test_real_readings_are_believed(read, shared_data, path, options):
    series = read(shared_data / path, **options)
    span = series.head(split_windows(len(series.values), ratios=series.ratios).train_rows)
    assert Plausibility.fit(span).screen(series).notes == ()
