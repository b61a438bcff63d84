"""Scoring a run on many windows, with each forecast written out on the way if that is asked for."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from weaver.data import Series
from weaver.errors import InputError
from weaver.training.long_tables import Write, table_writer
from weaver.training.metrics import scores_by_sensor, scores_from
from weaver.training.report import verdict
from weaver.training.scoring import tally
from weaver.training.stored import StoredRun
from weaver.training.windows import Batch, Windows


@dataclass
class Watcher:
    """Sees each batch's forecast once: it scores the interval, and writes the backtest."""

    run: StoredRun
    times: pd.Index  # of the series' rows
    level: float | None
    write: Write | None
    sums: Tensor = field(default_factory=lambda: torch.zeros(1))  # (3, Q, N): targets, those covered, their widths

    def __call__(self, batch: Batch, forecast: Tensor) -> None:
        columns = {"forecast": forecast, "truth": batch.targets}
        if self.level is not None:
            lower, upper = self.run.intervals_for(self.level)(batch, forecast, self.level)
            columns |= {"lower": lower, "upper": upper}
            observed, covered = ~batch.targets.isnan(), (lower <= batch.targets) & (batch.targets <= upper)
            terms = observed, covered, torch.where(observed, upper - lower, 0)
            self.sums = self.sums + torch.stack([term.sum(0, dtype=torch.float64) for term in terms]).cpu()
        if self.write is not None:
            horizon = forecast.shape[1]
            origins = (batch.starts.cpu().numpy() + batch.inputs.shape[1] - 1).repeat(horizon)
            ahead = np.tile(np.arange(1, horizon + 1), len(forecast))
            keys = {"origin": self.times[origins], "time": self.times[origins + ahead]}
            self.write(keys, {name: values.cpu().numpy() for name, values in columns.items()})

    def scores(self) -> dict[str, Any]:
        def means(count: float, covered: float, width: float) -> dict[str, float | None]:
            return {"coverage": covered / count if count else None, "width": width / count if count else None}

        steps = [means(*step) for step in self.sums.sum(2).T.tolist()]
        by_horizon = {name: [step[name] for step in steps] for name in ("coverage", "width")}
        return {"level": self.level, **means(*self.sums.sum((1, 2)).tolist()), "by_horizon": by_horizon}


def summary(sums: Mapping[str, Tensor], sensors: tuple[str, ...]) -> dict[str, Any]:
    """The model's scores, with "baselines" and the "verdict"."""
    scores = {name: scores_from(total) for name, total in sums.items()}
    return {**scores.pop("model"), "baselines": scores, "verdict": verdict(sums, sensors)}


def evaluate(
    run: StoredRun,
    series: Series,
    windows: Windows,
    starts: Tensor,
    *,
    batch_size: int,
    progress: str | None,
    interval: float | None,
    backtest: Path | None,
    by_sensor: Path | None,
) -> dict[str, Any]:
    times = pd.RangeIndex(1, len(series.values) + 1) if series.times is None else series.times
    with ExitStack() as stack:
        write = None if backtest is None else stack.enter_context(table_writer(backtest, series.sensors))
        watcher = Watcher(run, times, interval, write)
        sums = tally(run.forecasts(), windows, starts, batch_size, progress=progress, watch=watcher)
    scores = summary(sums, series.sensors)
    if not scores["count"]:
        raise InputError(f"those windows of {series.name} hold no reading to score against")
    if by_sensor is not None:
        tables = {name: pd.DataFrame(scores_by_sensor(total)) for name, total in sums.items()}
        columns = {name: tables["model"][name] for name in ("count", "mae", "rmse", "mape")}
        columns |= {f"{name}_mae": table["mae"] for name, table in tables.items() if name != "model"}
        if interval is not None:
            columns["coverage"] = pd.Series((watcher.sums[1].sum(0) / watcher.sums[0].sum(0)).numpy())
        with table_writer(by_sensor, series.sensors) as write:
            write({}, {name: column.to_numpy() for name, column in columns.items()})
    return scores if interval is None else scores | {"interval": watcher.scores()}
