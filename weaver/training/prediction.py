"""One forecast, from the rows that lead up to a moment."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from weaver.data import Series, write_forecast
from weaver.data.messages import some
from weaver.errors import InputError, note
from weaver.training.long_tables import table_writer
from weaver.training.matching import silent_sensors
from weaver.training.scoring import NonFiniteForecast
from weaver.training.stored import StoredRun
from weaver.training.windows import Batch

DRAWN_STEPS = 2016  # a picture shows no more readings than these


@dataclass(frozen=True, eq=False)
class Prediction:
    inputs: Series  # the latest readings, up to the moment; the model's window is without implausible ones
    batch: Batch  # that window
    forecast: np.ndarray  # (Q, N)
    bounds: dict[str, np.ndarray]  # "lower" and "upper" of the same shape, if an interval was asked for

    @property
    def index(self) -> pd.Index:
        times = self.inputs.future_times(len(self.forecast))
        return pd.RangeIndex(1, len(self.forecast) + 1, name="step") if times is None else times.rename("time")

    def frame(self) -> pd.DataFrame:
        """A row per time and a column per sensor or, with bounds, a row per time and sensor."""
        wide = pd.DataFrame(self.forecast, self.index, list(self.inputs.sensors))
        if not self.bounds:
            return wide
        rows = pd.MultiIndex.from_product([wide.index, wide.columns.rename("sensor")])
        return pd.DataFrame({name: values.ravel() for name, values in self._columns().items()}, rows).reset_index()

    def write(self, path: Path) -> None:
        if not self.bounds:
            write_forecast(path, self.forecast, self.inputs.sensors, self.inputs.future_times(len(self.forecast)))
            return
        with table_writer(path, self.inputs.sensors) as write:
            write({str(self.index.name): self.index}, self._columns())

    def _columns(self) -> dict[str, np.ndarray]:
        return {"forecast": self.forecast, **self.bounds}


def predict(run: StoredRun, series: Series, *, interval: float | None = None, guard: bool = True) -> Prediction:
    """The steps after the last row of `series`, which `run.read` gave."""
    history, horizon = run.model.task.history, run.model.task.horizon
    if len(series.values) < history:
        raise InputError(
            f"too short: a forecast needs {history} steps of history, and {series.name} gives {len(series.values)}"
        )
    window = _tail(series, history)
    silent = silent_sensors(window)
    if guard:
        screened = run.usual.limits.screen(window)
        window = screened.series
        for line in screened.notes:
            note(line if series.times is not None else f"in the last {history} steps, {line}")
    if np.isnan(window.values).all():
        raise InputError(f"the last {history} steps of {series.name} hold no plausible reading to forecast from")
    if silent:
        note(f"the sensors {some(silent)} are absent or silent in the last {history} steps, so their forecast is rough")

    times = future = series.future_times(horizon)
    if window.times is not None and future is not None:
        times = pd.DatetimeIndex(window.times.append(future))
        _note_lapsed_holidays(series, future[-1])
    values = np.pad(window.values, ((0, horizon), (0, 0)), constant_values=np.nan)
    first = torch.zeros(1, dtype=torch.int64, device=run.device)
    batch = run.windows(replace(window, values=values, times=times)).cut(first)
    forecast = run.forecast(batch)
    if forecast.isnan().any():
        raise NonFiniteForecast(f"the forecast holds NaN or infinity; check the last readings of {series.name}")
    bounds = {}
    if interval is not None:
        lower, upper = run.intervals_for(interval)(batch, forecast, interval)
        bounds = {"lower": lower[0].cpu().numpy(), "upper": upper[0].cpu().numpy()}
    recent = _tail(series, max(DRAWN_STEPS, history))
    inputs = replace(recent, values=np.concatenate([recent.values[:-history], window.values]))
    return Prediction(inputs, batch, forecast[0].cpu().numpy(), bounds)


def _tail(series: Series, rows: int) -> Series:
    return replace(series, values=series.values[-rows:], times=None if series.times is None else series.times[-rows:])


def _note_lapsed_holidays(series: Series, last: pd.Timestamp) -> None:
    holidays = series.holidays
    if holidays and holidays.dates and not holidays.region and pd.Timestamp(max(holidays.dates)).year < last.year:
        note(f"the run knows no holiday after {max(holidays.dates)}; give later ones with --holidays")
