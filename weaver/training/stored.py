"""What a run folder holds, and how data reaches its model. `Run` adds what users do with it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from weaver.data import Series, read_holidays
from weaver.errors import InputError
from weaver.machine import choose_device
from weaver.models import Forecaster, restore_model
from weaver.models.scales import SensorScales
from weaver.training import folder as files
from weaver.training.baselines import Forecast, baselines
from weaver.training.intervals import Intervals
from weaver.training.matching import Data, read_alike, with_sensors
from weaver.training.record import Record
from weaver.training.scoring import forecaster
from weaver.training.statistics import Usual
from weaver.training.windows import Batch, Windows

POSITIONS_PER_BATCH = 40_000  # (step, sensor) pairs; in smaller batches of forecasts, the calls' overhead shows


@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    folder: Path
    record: Record
    model: Forecaster  # in eval mode, with the weights of the best validation epoch
    usual: Usual
    intervals: Intervals | None  # None until training has finished, and in formats 1 and 2

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: str | None = None) -> Self:
        folder, hardware = files.in_force(Path(folder).expanduser()), choose_device(device)
        record = Record.load(folder)
        if not (folder / files.WEIGHTS).exists():
            raise InputError(f"{folder} has no {files.WEIGHTS}; if its training was cut short, go on with --resume")
        model = restore_model(record.model, files.read_tensors(folder / files.WEIGHTS)[0])
        try:
            usual = Usual.from_tensors(files.read_tensors(folder / files.AVERAGES)[0], record.format, record.scaler)
        except KeyError:
            usual = None
        if usual is None or usual.time_of_day.shape != (model.task.steps_per_day or 1, model.task.num_nodes):
            raise InputError(f"{folder / files.AVERAGES} does not belong to this run")
        intervals = None
        if (folder / files.INTERVALS).exists():
            intervals = Intervals.restore(files.read_tensors(folder / files.INTERVALS)[0]).to(hardware)
        return cls(folder, record, model.to(hardware), usual, intervals)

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

    @property
    def batch_size(self) -> int:
        """Windows to forecast at a time."""
        task = self.model.task
        return max(self.record.batch_size, POSITIONS_PER_BATCH // (task.history * task.num_nodes))

    def read(self, data: Data | None = None, *, holidays: Any = None, **read_options: Any) -> Series:
        """`data`, by default the run's own, with the run's sensors in its order. `holidays` join the run's."""
        series = with_sensors(read_alike(self.record, data, read_options), self.record.sensors)
        if holidays is None:
            return series
        if self.record.holidays is None:
            raise InputError("the run was trained without holidays; `weaver update --holidays` teaches it them")
        return replace(series, holidays=read_holidays(holidays, series.options.date_order).beside(self.record.holidays))

    def windows(self, series: Series) -> Windows:
        if self.record.step is None:  # the model learned no calendar
            series = replace(series, times=None, step=None)
        return Windows(series, self.model.task.history, self.model.task.horizon, self.device)

    def forecast(self, batch: Batch) -> torch.Tensor:
        """The model's, in float32 and real units: (B, Q, N)."""
        forecast = forecaster(self.model, self.record.scaler)(batch)
        if self.model.scales is not None:
            return forecast
        # A model of an earlier format has no bound of its own, and its gates grow with the square of the input.
        bounds = SensorScales(self.model.task.num_nodes)
        bounds.lowest, bounds.highest = torch.from_numpy(self.usual.limits.ordinary).to(self.device)
        return bounds.bounded(forecast, batch.inputs, ~batch.inputs.isnan())

    def forecasts(self) -> dict[str, Forecast]:
        """`forecast` under "model", and each baseline under its name."""
        others = baselines(self.usual, self.device, calendar=self.record.step is not None)
        return {"model": self.forecast, **others}

    def intervals_for(self, level: float) -> Intervals:
        if not 0 < level < 1:
            raise InputError(f"--interval is a share between 0 and 1, such as 0.9, not {level}")
        if self.intervals is None:
            cure = "`weaver update RUN DATA --out NEW` adds them" if self.finished else "finish it with --resume"
            raise InputError(f"{self.folder} has no intervals; {cure}")
        return self.intervals
