"""Forecasts that need no model. Each maps a batch to (B, Q, N) in real units."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from weaver.models.calendar import is_day_off
from weaver.training.statistics import Usual
from weaver.training.windows import Batch

Forecast = Callable[[Batch], Tensor]


def repeat_inputs(batch: Batch) -> Tensor:
    """The latest inputs over again, a missing one as 0: the benchmarks' "historical inertia"."""
    history, horizon = batch.inputs.shape[1], batch.targets.shape[1]
    return batch.inputs[:, torch.arange(-horizon, 0, device=batch.inputs.device) % history].nan_to_num(0.0)


def last_value(batch: Batch, fallback: Tensor) -> Tensor:
    """Each sensor's latest reading in the window, or `fallback` (N,) if it has none there."""
    latest = fallback
    for readings in batch.inputs.unbind(1):
        latest = torch.where(readings.isnan(), latest, readings)
    return latest[:, None].expand_as(batch.targets)


def time_of_day_average(batch: Batch, averages: Tensor) -> Tensor:
    assert batch.time_of_day is not None
    return averages[batch.time_of_day[:, batch.inputs.shape[1] :]]


def kind_of_day_average(batch: Batch, averages: Tensor) -> Tensor:
    """The average at that time of day over workdays, or over weekends and holidays: an analyst's usual profile."""
    assert batch.time_of_day is not None and batch.weekday is not None
    targets = slice(batch.inputs.shape[1], None)
    return averages[is_day_off(batch.weekday[:, targets]).long(), batch.time_of_day[:, targets]]


def baselines(usual: Usual, device: torch.device, *, calendar: bool) -> dict[str, Forecast]:
    """All baselines by name."""
    forecasts: dict[str, Forecast] = {
        "repeat_inputs": repeat_inputs,
        "last_value": partial(last_value, fallback=usual.time_of_day.mean(0).to(device)),
    }
    if calendar:
        forecasts["time_of_day_average"] = partial(time_of_day_average, averages=usual.time_of_day.to(device))
    if calendar and usual.kind_of_day is not None:
        forecasts["kind_of_day_average"] = partial(kind_of_day_average, averages=usual.kind_of_day.to(device))
    return forecasts
