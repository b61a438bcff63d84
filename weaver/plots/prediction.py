"""Recent readings, and the forecast that follows them."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from weaver.data import Series
from weaver.data.messages import some
from weaver.errors import InputError
from weaver.plots.canvas import BLUE, GREY, label, legend_below, picture, tick_in, time_unit

SHOWN_SENSORS = 6
MOST_SENSORS = 24
PAST_HORIZONS = 4  # how far back the readings go


def draw_prediction(
    path: str | os.PathLike[str],
    series: Series,
    forecast: np.ndarray,
    lower: np.ndarray | None = None,
    upper: np.ndarray | None = None,
    level: float | None = None,
    sensors: Sequence[str] | str | None = None,
) -> None:
    """Draws the end of `series` and the `forecast` (Q, N) after it, with the interval of that `level` as a band.

    Without `sensors`, it shows those whose forecast strays furthest from their latest reading.
    """
    columns = _changing_most(series, forecast) if sensors is None else _columns_of(series, sensors)
    title = f"Forecast from {series.when(len(series.values) - 1) if series.times is not None else 'the last step'}"
    if sensors is None and len(columns) < len(series.sensors):
        title += f": the {len(columns)} of {len(series.sensors):,} sensors that change most"
    across = 1 if len(columns) <= 3 else 2 if len(columns) <= 8 else 3
    down = math.ceil(len(columns) / across)
    with picture(Path(path), title, 4.5 + 3 * across, 1.2 + 2.2 * down) as figure:
        for place, column in enumerate(columns, 1):
            axes = figure.add_subplot(down, across, place)
            ahead = plot_forecast(axes, series, forecast, column, name_time=place > len(columns) - across)
            if lower is not None and upper is not None:
                name = "interval" if level is None else f"{100 * level:g}% interval"
                shade = axes.fill_between if len(ahead) > 1 else axes.vlines
                shade(
                    ahead,
                    lower[:, column],
                    upper[:, column],
                    color=BLUE,
                    alpha=0.2,
                    linewidth=4 * (len(ahead) == 1),
                    label=name,
                )
        legend_below(figure, axes)


def plot_forecast(
    axes: Axes, series: Series, forecast: np.ndarray, column: int, *, name_time: bool = True
) -> np.ndarray:
    """One sensor's readings and forecast, against the time from the last reading. Returns the forecast's places."""
    length, unit = time_unit(series.step, len(forecast))
    ahead = np.arange(1, len(forecast) + 1) * length
    plot_readings(axes, series, column, len(forecast), "black", "readings")
    axes.plot(ahead, forecast[:, column], ".-", color=BLUE, linewidth=1.6, markersize=4, label="forecast")
    axes.set_title(f"sensor {label(series.sensors[column])}", loc="left")
    axes.set(ylabel=label(series.measure or "reading"), xlabel=f"{unit} from the last reading" if name_time else "")
    tick_in(axes.xaxis, unit)
    return ahead


def plot_readings(axes: Axes, series: Series, column: int, horizon: int, color: str, name: str) -> None:
    past = series.values[-max(PAST_HORIZONS * horizon, 24) :, column]
    before = np.arange(1 - len(past), 1) * time_unit(series.step, horizon)[0]
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.plot(before, past, ".-", color=color, linewidth=0.9, markersize=3, label=name)


def _changing_most(series: Series, forecast: np.ndarray) -> list[int]:
    latest = pd.DataFrame(series.values[-len(forecast) :]).ffill().to_numpy()[-1]
    change = np.nan_to_num(np.abs(forecast - latest).max(0), nan=-1)
    return sorted(np.argsort(-change, kind="stable")[:SHOWN_SENSORS].tolist())


def _columns_of(series: Series, sensors: Sequence[str] | str) -> list[int]:
    ids = [sensors] if isinstance(sensors, str) else [str(sensor) for sensor in sensors]
    if unknown := [sensor for sensor in ids if sensor not in series.sensors]:
        raise InputError(f"there is no sensor {some(unknown)}; the run has {some(series.sensors)}")
    if not 1 <= len(ids) <= MOST_SENSORS:
        raise InputError(f"a picture shows 1 to {MOST_SENSORS} sensors, not {len(ids):,}")
    return [series.sensors.index(sensor) for sensor in ids]
