from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.models.helpers import make_model, make_window, small_config
from weaver.data import simulate_traffic
from weaver.models.build import build_model
from weaver.models.scales import SensorScales

both_models = pytest.mark.parametrize("name", ["weaver", "ieeaformer"])


def built(name, series, graph):
    """With large random weights, and the mean and deviation that it expects."""
    mean, std = float(np.nanmean(series.values)), float(np.nanstd(series.values))
    torch.manual_seed(0)
    model = build_model(small_config(name), series, mean=mean, std=std, history=4, horizon=3, graph=graph).eval()
    for parameter in model.parameters():
        parameter.data += 0.5 * torch.randn_like(parameter)
    return model, mean, std


@both_models
def test_any_finite_window_gives_a_forecast_within_one_range_of_the_readings(name):
    series, graph = simulate_traffic(sensors=8, days=2)
    model, mean, std = built(name, series, graph)
    readings, observed, *calendar = make_window(model.task, batch=400)
    sizes = 10 ** (37 * torch.rand(400, 1, 1) ** 3)
    readings *= torch.where(torch.rand(readings.shape) < torch.rand(400, 1, 1), sizes, 1)
    forecast = model(readings, observed, *calendar).detach().numpy()

    training = np.broadcast_to((series.values - mean) / std, (400, *series.values.shape))
    known = np.concatenate([training, readings.where(observed, torch.nan)], axis=1, dtype=np.float64)
    lowest, highest = np.nanmin(known, 1, keepdims=True), np.nanmax(known, 1, keepdims=True)
    assert np.isfinite(forecast).all()
    assert (abs(forecast - (lowest + highest) / 2) <= 1.5001 * (highest - lowest)).all()


def test_weavers_forecast_grows_no_faster_than_its_input():
    model, (readings, *rest) = make_model("weaver").eval(), make_window()
    assert model(1000 * readings, *rest).abs().max() < 12 * model(100 * readings, *rest).abs().max()


@both_models
def test_how_much_larger_a_large_sensor_is_changes_no_forecast(name):
    series, graph = simulate_traffic(sensors=8, days=2)
    forecasts = []
    for size in (30, 1000):
        sizes = np.array([size] + [1] * 7, np.float32)
        model, mean, std = built(name, replace(series, values=series.values * sizes), graph)
        readings = torch.tensor(series.values[100:104] * sizes)[None]
        scaled = model((readings - mean) / std, None, *make_window(model.task, batch=1)[2:])
        forecasts.append((scaled * std + mean) / torch.tensor(sizes))
    assert_close(*forecasts, atol=0.05, rtol=0)


def test_only_sensors_of_a_very_different_size_get_their_own_scale():
    scales = SensorScales(7)
    scales.fit(np.array([[1, 40, 50, 200, 50_000, 0, np.nan]] * 2, np.float32), mean=0, std=1)
    assert scales.factor.tolist() == pytest.approx([0.1, 1, 1, 1, 200, 1, 1])
    assert (scales.lowest[-1], scales.highest[-1]) == (0, 50_000)  # a sensor without readings may be like any other
