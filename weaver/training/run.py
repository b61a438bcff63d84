"""A trained run: loading it, forecasting with it and scoring it."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from weaver.data import Series
from weaver.data.messages import some
from weaver.errors import InputError
from weaver.machine import choose_device
from weaver.models import Forecaster, restore_model
from weaver.training import folder as files
from weaver.training.baselines import baselines
from weaver.training.explanation import ForecastExplanation, explain, liveliest_moment, rows_until
from weaver.training.matching import Data, Part, read_for_run, starts_of
from weaver.training.metrics import Scores
from weaver.training.record import Record
from weaver.training.scoring import NonFiniteForecast, forecaster, score
from weaver.training.windows import Batch, Windows


@dataclass(frozen=True, eq=False)
class Run:
    """`read_options` in the methods are those of `weaver.data.ReadOptions`; by default, the ones the run began with."""

    folder: Path
    record: Record
    model: Forecaster  # in eval mode, with the weights of the best validation epoch
    averages: Tensor  # (slots, N), for the baselines

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, model={self.model.name!r}, sensors={len(self.record.sensors)})"

    @property
    def finished(self) -> bool:
        return (self.folder / files.METRICS).exists()

    @property
    def metrics(self) -> dict[str, Any]:
        return files.read_json(self.folder / files.METRICS)

    @property
    def config(self) -> dict[str, Any]:
        return files.read_json(self.folder / files.CONFIG)

    @property
    def log(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / files.LOG, index_col="epoch")

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def read(self, data: Data | None = None, **read_options: Any) -> Series:
        """`data`, by default the run's own, checked against the run and with its sensors in the model's order."""
        return read_for_run(self.record, data, read_options)

    def predict(self, data: Data, **read_options: Any) -> pd.DataFrame:
        """The steps after the end of `data`, in real units: a row per time, and a column per sensor id."""
        series, task = self.read(data, **read_options), self.model.task
        batch = self.window_ending_at(series, len(series.values))
        silent = [series.sensors[index] for index in batch.inputs[0].isnan().all(0).nonzero()[:, 0]]
        if len(silent) == task.num_nodes:
            raise InputError(f"the last {task.history} steps of {series.name} hold no reading to forecast from")
        if silent:
            warnings.warn(f"no reading in the last {task.history} steps from the sensors {some(silent)}", stacklevel=2)
        forecast = forecaster(self.model, self.record.scaler)(batch)[0]
        if forecast.isnan().any():
            raise NonFiniteForecast(f"the forecast holds NaN or infinity; check the last readings of {series.name}")
        times = series.future_times(task.horizon)
        index = pd.RangeIndex(1, task.horizon + 1, name="step") if times is None else times.rename("time")
        return pd.DataFrame(forecast.cpu().numpy(), index, list(series.sensors))

    def evaluate(
        self,
        data: Data | None = None,
        *,
        part: Part = "test",
        missing: float = 0.0,
        seed: int = 0,
        batch_size: int | None = None,
        progress: bool = False,
        **read_options: Any,
    ) -> dict[str, Any]:
        """Scores of the model and the baselines, with a share `missing` of the input readings knocked out at random.

        The "test" part of any data is the windows that training and validation never covered.
        """
        if not 0 <= missing <= 1:
            raise InputError(f"--missing is a share from 0 to 1, such as 0.3, not {missing}")
        if not 0 <= seed < 2**63 or (batch_size is not None and batch_size < 1):
            raise InputError("--seed must be at least 0, and --batch-size at least 1")
        series = self.read(data, **read_options)
        starts = starts_of(self.record, series, part)
        windows = self.windows(series)
        if missing:
            windows.knock_out(missing, seed)
        scores = self.score_windows(windows, starts, batch_size=batch_size, progress=part if progress else None)
        if not scores["model"]["count"]:
            raise InputError(f"the {part} windows of {series.name} hold no reading to score against")
        return {"part": part, "windows": len(starts), "missing": missing, **scores.pop("model"), "baselines": scores}

    def explain(
        self, data: Data | None = None, *, sensor: str | None = None, at: str | None = None, **read_options: Any
    ) -> ForecastExplanation:
        """Weaver's graphs and dictionary use for the inputs that end `at` that time; `weaver.plots` draws them."""
        series, history = self.read(data, **read_options), self.model.task.history
        rows = liveliest_moment(series, history, self.record.test_row) if at is None else rows_until(series, str(at))
        batch = self.window_ending_at(series, rows)
        return explain(
            self.model, self.record.scaler, series.head(rows), batch, None if sensor is None else str(sensor)
        )

    def score_windows(
        self,
        windows: Windows,
        starts: Tensor,
        *,
        batch_size: int | None = None,
        shared: bool = False,
        progress: str | None = None,
    ) -> dict[str, Scores]:
        """Float32 scores under "model" and each baseline's name. See `scoring.score`."""
        forecasts = {"model": forecaster(self.model, self.record.scaler)}
        forecasts |= baselines(self.averages.to(self.device), calendar=self.record.step is not None)
        return score(forecasts, windows, starts, batch_size or self.record.batch_size, shared=shared, progress=progress)

    def windows(self, series: Series) -> Windows:
        if self.record.step is None:  # the model learned no calendar
            series = replace(series, times=None, step=None)
        return Windows(series, self.model.task.history, self.model.task.horizon, self.device)

    def window_ending_at(self, series: Series, rows: int) -> Batch:
        """A batch of one, whose inputs are the last of the first `rows` rows. Its targets are unknown."""
        history, horizon = self.model.task.history, self.model.task.horizon
        if rows < history:
            raise InputError(f"too short: a forecast needs {history} steps of history, and {series.name} gives {rows}")
        values = np.full((history + horizon, len(series.sensors)), np.nan, np.float32)
        values[:history] = series.values[rows - history : rows]
        times = series.head(rows).future_times(horizon)
        if series.times is not None and times is not None:
            times = pd.DatetimeIndex(series.times[rows - history : rows].append(times))
        first = torch.zeros(1, dtype=torch.int64, device=self.device)
        return self.windows(replace(series, values=values, times=times)).cut(first)


def load_run(folder: str | os.PathLike[str], *, device: str | None = None) -> Run:
    """The run in `folder`, on the GPU if there is one. An unfinished run has its best epoch so far."""
    folder = Path(folder)
    record = Record.load(folder)
    if not (folder / files.WEIGHTS).exists():
        raise InputError(f"{folder} has no {files.WEIGHTS}; if its training was cut short, go on with --resume")
    model = restore_model(record.model, files.read_tensors(folder / files.WEIGHTS)[0])
    averages = files.read_tensors(folder / files.AVERAGES)[0].get("time_of_day")
    if averages is None or averages.shape != (model.task.steps_per_day or 1, model.task.num_nodes):
        raise InputError(f"{folder / files.AVERAGES} does not belong to this run")
    return Run(folder, record, model.to(choose_device(device)), averages)
