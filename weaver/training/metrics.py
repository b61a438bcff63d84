"""MAE, RMSE and MAPE in real units, summed over a whole set of windows and never averaged batch by batch."""

import math
from typing import Any

import torch
from torch import Tensor

Scores = dict[str, Any]  # mae, rmse, mape (in percent), count, and under "by_horizon" a list of each, step by step


def error_sums(forecast: Tensor, targets: Tensor) -> Tensor:
    """Five float64 sums (5, Q, N) over (B, Q, N) forecasts, which add up across batches and processes.

    Missing (NaN) targets are left out of all metrics, and zero targets out of MAPE.
    """
    observed = ~targets.isnan()
    nonzero = observed & (targets != 0)
    error = torch.where(observed, forecast - targets, 0).abs().double()
    relative = torch.where(nonzero, error / targets.abs(), 0)
    return torch.stack(
        [term.sum(0, dtype=torch.float64) for term in (error, error.square(), observed, relative, nonzero)]
    )


def scores_from(sums: Tensor) -> Scores:
    """Overall and per-step scores from the total of `error_sums`. A score over no target is None."""
    sums = sums.sum(2)
    steps = [_scores(*step) for step in sums.T.tolist()]
    by_horizon = {name: [step[name] for step in steps] for name in ("mae", "rmse", "mape")}
    return {**_scores(*sums.sum(1).tolist()), "by_horizon": by_horizon}


def scores_by_sensor(sums: Tensor) -> list[Scores]:
    return [_scores(*sensor) for sensor in sums.sum(1).T.tolist()]


def _scores(absolute: float, squared: float, count: float, relative: float, nonzero: float) -> Scores:
    return {
        "mae": absolute / count if count else None,
        "rmse": math.sqrt(squared / count) if count else None,
        "mape": 100 * relative / nonzero if nonzero else None,
        "count": int(count),
    }
