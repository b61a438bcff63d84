from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.training.samples import as_series, traffic
from weaver.data import Holidays, ReadOptions, Series, read_series, split_windows
from weaver.errors import InputError
from weaver.training.baselines import baselines, last_value, repeat_inputs
from weaver.training.metrics import error_sums, scores_from
from weaver.training.report import score_table, verdict
from weaver.training.scoring import NonFiniteForecast, forecaster, tally
from weaver.training.statistics import Scaler, Usual
from weaver.training.windows import Batch, Windows, count_targets

NAN = float("nan")


def score(forecast, windows, starts, batch_size):
    return scores_from(tally({"x": forecast}, windows, starts, batch_size)["x"])


def batch_of(inputs, horizon):
    inputs = torch.tensor(inputs).T[None]
    return Batch(inputs, torch.zeros(1, horizon, inputs.shape[2]), None, None, torch.zeros(1))


@settings(max_examples=20)
@given(history=st.integers(1, 30), horizon=st.integers(1, 30), start=st.integers(0, 12))
def test_a_window_is_a_slice_of_the_series(history, horizon, start):
    series = as_series(traffic(days=3))
    batch = Windows(series, history, horizon).cut(torch.tensor([start]))
    rows = slice(start, start + history + horizon)
    np.testing.assert_array_equal(torch.cat([batch.inputs, batch.targets], 1)[0], series.values[rows])
    assert batch.inputs.shape[1] == history
    assert batch.time_of_day[0].tolist() == series.times[rows].hour.tolist()
    assert batch.weekday[0].tolist() == series.times[rows].day_of_week.tolist()
    assert count_targets(series, history, horizon)[start] == (~batch.targets.isnan()).sum()


def test_windows_do_not_copy_the_series():
    series = as_series(traffic())
    series = Series(np.ascontiguousarray(series.values), series.sensors)
    assert np.shares_memory(Windows(series, 12, 12).values.numpy(), series.values)


def test_knocked_out_readings_leave_the_inputs_but_stay_targets():
    series = Series(np.ones((2000, 5), np.float32), tuple("abcde"))
    windows = Windows(series, 4, 3)
    windows.knock_out(0.3, seed=0)
    batch = windows.cut(torch.arange(1990))
    assert batch.inputs.isnan().float().mean() == pytest.approx(0.3, abs=0.02)
    assert torch.equal(batch.inputs[1:, 0].isnan(), batch.inputs[:-1, 1].isnan())  # lost to every window alike
    assert not batch.targets.isnan().any()


def test_the_scaler_leaves_out_missing_readings():
    assert Scaler.fit(np.array([[1, NAN], [NAN, 3]], np.float32)) == Scaler(2.0, 1.0, nonnegative=True)
    assert Scaler.fit(np.full((3, 2), -5, np.float32)) == Scaler(-5.0, 1.0, nonnegative=False)
    with pytest.raises(InputError, match="no reading"):
        Scaler.fit(np.full((3, 2), NAN, np.float32))


def test_missing_targets_count_nowhere_and_zeros_everywhere_but_in_mape():
    scores = scores_from(error_sums(torch.tensor([[[12.0, 4.0, 99.0]]]), torch.tensor([[[10.0, 0.0, NAN]]])))
    assert [scores[name] for name in ("mae", "rmse", "mape", "count")] == pytest.approx([3, 10**0.5, 20, 2])


def test_a_score_over_no_target_is_none_and_prints_as_a_dash():
    scores = scores_from(error_sums(torch.ones(1, 2, 1), torch.tensor([[[NAN], [0.0]]])))
    assert scores["by_horizon"] == {"mae": [None, 1], "rmse": [None, 1], "mape": [None, None]}
    assert score_table({"x": scores}).split()[-10:] == ["x", "-", "-", "-", "1.00", "1.00", "-", "1.00", "1.00", "-"]


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_scores_are_sums_over_the_whole_set(batch_size):
    frame = traffic(days=4)
    frame.iloc[30:60, :4] = NAN  # averaging batch by batch would overweight the readings that are left
    series, starts = as_series(frame), np.arange(len(frame) - 5)
    scores = score(repeat_inputs, Windows(series, 3, 3), torch.from_numpy(starts), batch_size)
    rows = starts[:, None] + np.arange(3)
    error = np.abs(np.nan_to_num(series.values[rows]) - series.values[rows + 3]).astype(np.float64)
    assert scores["mae"] == pytest.approx(np.nanmean(error), rel=1e-12)
    assert scores["rmse"] == pytest.approx(np.nanmean(error**2) ** 0.5, rel=1e-12)
    assert scores["mape"] == pytest.approx(100 * np.nanmean(error / series.values[rows + 3]), rel=1e-12)
    assert scores["by_horizon"]["mae"] == pytest.approx(np.nanmean(error, (0, 2)), rel=1e-12)


@pytest.mark.parametrize("bad", [NAN, float("inf"), -float("inf")])
def test_a_non_finite_forecast_is_refused_even_where_the_target_is_missing(bad):
    series = Series(np.array([[1, 1], [1, NAN]], np.float32), ("a", "b"))
    forecast = forecaster(lambda *_: torch.tensor([[[0.0, bad]]]), Scaler(0, 1, nonnegative=True))
    with pytest.raises(NonFiniteForecast):
        score(forecast, Windows(series, 1, 1), torch.tensor([0]), 1)


@pytest.mark.parametrize(("nonnegative", "expected"), [(True, 0), (False, -5)])
def test_forecasts_go_below_zero_only_if_readings_did(nonnegative, expected):
    forecast = forecaster(lambda *_: torch.tensor([[[-3.0]]]), Scaler(1, 2, nonnegative))
    assert forecast(batch_of([[1.0]], 1)).item() == expected


@pytest.mark.parametrize(("horizon", "expected"), [(3, [1, 0, 3]), (2, [0, 3]), (4, [3, 1, 0, 3])])
def test_repeat_inputs(horizon, expected):
    assert repeat_inputs(batch_of([[1, NAN, 3]], horizon)).flatten().tolist() == expected


def test_last_value_looks_past_gaps():
    forecast = last_value(batch_of([[1, 2, 3], [4, 5, NAN], [NAN, NAN, NAN]], 2), torch.tensor([7.0, 8.0, 9.0]))
    assert forecast[0].tolist() == [[3, 5, 9]] * 2


def test_time_of_day_average_fills_slots_and_sensors_without_readings():
    frame = traffic(days=3)
    frame.loc[frame.index.hour == 5, "north"] = NAN
    frame["ramp"] = NAN
    expected = frame.groupby(frame.index.hour).mean().fillna(frame.mean()).fillna(42)
    usual = Usual.fit(as_series(frame), None, fallback=42)
    averages = usual.time_of_day
    np.testing.assert_allclose(averages, expected, rtol=1e-6)
    batch = Windows(as_series(frame), 2, 3).cut(torch.tensor([21]))
    assert torch.equal(baselines(usual, "cpu", calendar=True)["time_of_day_average"](batch)[0], averages[[23, 0, 1]])


@pytest.mark.parametrize(
    ("path", "preset", "expected"),
    [("PEMS08/PEMS08.npz", "pems08", [34.66, 50.45, 21.63]), ("METR-LA/metr-la.h5", "metr-la", [6.80, 14.21, 16.72])],
)
def test_repeat_inputs_gives_the_published_figures(shared_data, path, preset, expected):
    series = read_series(shared_data / path, ReadOptions(preset=preset))
    test = split_windows(len(series.values), ratios=series.ratios).test
    scores = score(repeat_inputs, Windows(series, 12, 12), torch.arange(test.start, test.stop), 64)
    assert pd.Series(scores)[["mae", "rmse", "mape"]].astype(float).round(2).tolist() == expected


def test_the_kind_of_day_average_tells_workdays_from_weekends_and_holidays():
    frame = traffic(days=14)
    frame.loc[(frame.index.day_of_week >= 5) & (frame.index.hour == 1), "north"] = NAN
    off = (frame.index.day_of_week >= 5) | (frame.index.day == 9)
    expected = frame.groupby([off, frame.index.hour]).transform("mean")
    expected = expected.fillna(frame.groupby(frame.index.hour).transform("mean"))
    series = replace(as_series(frame), holidays=Holidays(dates=("2024-01-09",)))
    forecast = baselines(Usual.fit(series, None, 0), "cpu", calendar=True)["kind_of_day_average"]
    batch = Windows(series, 1, len(frame) - 1).cut(torch.tensor([0]))
    np.testing.assert_allclose(forecast(batch)[0], expected[1:], rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ([1.0, 1.0], ["MAE is 75.0% below that of the best baseline, the last value", "No baseline wins"]),
        ([1.0, 3.0], ["MAE is 50.0% below", "wins on 1 of 2 sensors: the last value on 'b'."]),
        ([13.0, 3.0], ["A baseline wins: the MAE of the last value is 50.0% below", "time of day average on 'a'"]),
    ],
)
def test_the_verdict_names_each_baseline_that_wins(model, words):
    errors = {"model": model, "last_value": [6.0, 2.0], "time_of_day_average": [5.0, 9.0]}
    sums = {name: error_sums(torch.tensor([[row]]), torch.zeros(1, 1, 2)) for name, row in errors.items()}
    assert all(part in verdict(sums, "ab") for part in words)
