"""Implausible readings change no run and no forecast."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.training.samples import LEARNING, QUIET, TINY, TINY_IEEAFORMER, as_series, counts
from weaver.data import ReadOptions
from weaver.errors import DataNote, InputError
from weaver.training import load_run, train


def changed(frame, rows, value):
    frame = frame.copy()
    frame.iloc[rows, 0] = value
    return frame


@pytest.mark.parametrize("code", [65535, 9999, 1e30])
def test_a_code_in_the_input_is_named_and_taken_as_missing(counted, code):
    latest = counts().iloc[:225]
    with pytest.warns(DataNote, match="from 'A' at 2024-01-10 08:00"):
        forecast = counted.predict(changed(latest, -1, code))
    assert forecast.equals(counted.predict(changed(latest, -1, np.nan)))
    assert not forecast.equals(counted.predict(changed(latest, -1, code), guard=False))


def test_codes_in_the_training_data_are_named_and_count_nowhere(tmp_path):
    rows = [30, 100, 250, 300]  # in training, validation and test
    with pytest.warns(DataNote, match="4 implausible"):
        run = train(changed(counts(), rows, 65535), tmp_path / "codes", **QUIET, **TINY)
    gaps = train(changed(counts(), rows, np.nan), tmp_path / "gaps", **QUIET, **TINY)
    assert run.metrics["test"] == gaps.metrics["test"]
    with pytest.warns(DataNote, match="4 implausible"):
        assert run.evaluate(changed(counts(), rows, 65535))["rmse"] == pytest.approx(gaps.metrics["test"]["rmse"])


def test_an_explanation_is_of_the_guarded_forecast(counted):
    frame, at = changed(counts(), 300, 65535), counts().index[300]
    with pytest.warns(DataNote, match="65535"):
        found = counted.explain(frame, at=at)
    np.testing.assert_array_equal(found.forecast, counted.predict(changed(counts(), 300, np.nan), at=at))
    np.testing.assert_array_equal(found.truth, frame.iloc[301:304])


def test_a_benchmark_is_scored_on_all_its_targets(tmp_path):
    series = replace(as_series(changed(counts(), 300, 65535)), options=ReadOptions(preset="pems08"))
    run = train(series, tmp_path, **QUIET, **TINY)
    assert run.metrics["test"]["count"] == run.evaluate(series)["count"] == run.metrics["windows"]["test"] * 3 * 3


def test_other_units_are_told(counted):
    with pytest.warns(DataNote, match=r"every input is about (3\.[6-9]|4(\.[0-4])?) times the usual"):
        counted.predict(4 * counts().iloc[:225])


@pytest.mark.parametrize("name", ["format_1/weaver", "format_1/ieeaformer", "format_2/weaver"])
@pytest.mark.parametrize("code", [999, 65535])
def test_runs_of_earlier_formats_are_guarded_too(name, code):
    run = load_run(Path(__file__).parent / name, device="cpu")
    latest = pd.read_csv(run.folder.with_name("latest.csv"), index_col=0, parse_dates=True)
    with pytest.warns(DataNote, match=f"{code} from 'north'"):
        assert run.predict(changed(latest, -1, code)).equals(run.predict(changed(latest, -1, np.nan)))


@pytest.mark.filterwarnings("ignore::weaver.errors.DataNote")
def test_a_run_of_an_earlier_format_cannot_amplify():
    run = load_run(Path(__file__).parent / "format_2" / "weaver", device="cpu")
    latest = 1000 * pd.read_csv(run.folder.with_name("latest.csv"), index_col=0, parse_dates=True)
    assert (run.predict(latest) <= 2 * latest.max()).all(axis=None)


def test_a_large_sensor_does_not_drown_the_others(counted, tmp_path):
    run = train(counts() * [1, 1000, 1], tmp_path / "run", **QUIET, **LEARNING)
    run.evaluate(counts() * [1, 1000, 1], by_sensor=tmp_path / "large.csv")
    counted.evaluate(counts(), by_sensor=tmp_path / "alike.csv")
    large, alike = (pd.read_csv(tmp_path / name, index_col=0) for name in ("large.csv", "alike.csv"))
    assert (large["mae"] < large["last_value_mae"]).all()
    assert (large["mae"] < 1.25 * alike["mae"] * [1, 1000, 1]).all()


def test_training_says_where_a_baseline_won(tmp_path, capsys):
    frame = counts()
    frame.iloc[275:, 2] = 30  # in the test span, C sticks at another level
    run = train(frame, tmp_path, **QUIET | {"verbose": True}, **TINY)
    assert "the last value on 'C'" in run.metrics["verdict"] or "the repeat inputs on 'C'" in run.metrics["verdict"]
    assert run.metrics["verdict"] in capsys.readouterr().out


@pytest.fixture(scope="module", params=["weaver", "ieeaformer"])
def each_model(request, counted, tmp_path_factory):
    if request.param == "weaver":
        return counted
    return train(counts(), tmp_path_factory.mktemp("run"), use_masks=False, **QUIET, **TINY_IEEAFORMER)


READINGS = st.floats(width=32, allow_nan=False, allow_infinity=False) | st.floats(0, 2000, width=32)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(values=arrays(np.float32, (4, 3), elements=READINGS), row=st.integers(0, 167))
def test_any_finite_window_gives_a_forecast_within_one_range_of_its_readings(each_model, values, row):
    """The range is that of the sensor's training readings and believed inputs, so forecasts span three times it."""
    window = pd.DataFrame(values, counts().index[row : row + 4], list("ABC"))
    believed = each_model.usual.limits.screen(as_series(window)).series.values
    assume(not np.isnan(believed).all())
    with warnings.catch_warnings(action="ignore", category=DataNote):
        table = each_model.predict(as_series(window), interval=0.9)
    known = np.concatenate([counts().to_numpy()[: each_model.record.validation_row + 6], believed])
    lowest, highest = np.nanmin(known, 0), np.nanmax(known, 0)
    reach = 1.0001 * (highest - lowest)
    forecast = table["forecast"].to_numpy().reshape(3, 3)
    assert np.isfinite(table[["forecast", "lower", "upper"]].to_numpy()).all()
    assert ((lowest - reach <= forecast) & (forecast <= highest + reach)).all()


@pytest.mark.filterwarnings("ignore::weaver.errors.DataNote")
def test_a_window_of_codes_alone_is_refused(counted):
    with pytest.raises(InputError, match="no plausible reading"):
        counted.predict(counts() * 0 + 65535)
