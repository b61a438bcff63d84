from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.training.samples import TINY, as_series
from weaver.errors import InputError
from weaver.training.intervals import Intervals, fit_intervals
from weaver.training.job import prepare
from weaver.training.scoring import forecaster
from weaver.training.settings import Settings
from weaver.training.windows import Windows


@pytest.fixture(scope="module")
def fitted():
    """Around an untrained model, on noise that is five times as strong by day. One sensor is large, and one dead."""
    times = pd.date_range("2024-01-01", periods=24 * 200, freq="h")
    noise = np.random.default_rng(0).normal(size=(len(times), 6)) * np.where(times.hour < 12, 1, 5)[:, None]
    series = as_series(pd.DataFrame((50 + noise) * [1, 1, 1, 1, 1000, np.nan], times, list("abcdef")))
    job = prepare(series, Settings.from_dict(TINY | {"epochs": 4}), torch.device("cpu"))
    windows = Windows(series, 4, 3)
    batch = windows.cut(torch.tensor(job.split.test))
    forecast = forecaster(job.model.eval(), job.scaler)(batch)
    return job, fit_intervals(job, windows), batch, forecast


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_their_share_of_later_readings_at_each_step_and_sensor(fitted, level):
    _, intervals, batch, forecast = fitted
    lower, upper = intervals(batch, forecast, level)
    assert ((lower <= forecast) & (forecast <= upper)).all()
    covered = ((lower <= batch.targets) & (batch.targets <= upper)).float()[..., :5]
    assert covered.mean((0, 2)).tolist() == pytest.approx([level] * 3, abs=0.03)
    assert covered.mean((0, 1)).tolist() == pytest.approx([level] * 5, abs=0.06)


def test_intervals_are_wider_where_readings_vary_more(fitted):
    _, intervals, batch, forecast = fitted
    lower, upper = intervals(batch, forecast, 0.9)
    width, hour = (upper - lower)[:, 0, 0], batch.time_of_day[:, 4]
    assert 3.5 < width[hour == 18].mean() / width[hour == 6].mean() < 7


def test_fitting_leaves_the_forecast_and_the_random_state_alone_and_is_stored_whole(fitted):
    job, _, batch, forecast = fitted
    brief, random_state = replace(job, steps_per_epoch=2), torch.get_rng_state()
    intervals = fit_intervals(brief, Windows(job.series, 4, 3))
    restored = Intervals.restore(intervals.state_dict())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(forecaster(job.model, job.scaler)(batch), forecast)
    torch.testing.assert_close(restored(batch, forecast, 0.9), intervals(batch, forecast, 0.9), atol=0, rtol=0)
    with pytest.raises(InputError, match="damaged"):
        Intervals.restore({})
    with pytest.raises(InputError, match="between 0 and 1"):
        restored(batch, forecast, 90)
