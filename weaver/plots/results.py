"""How training went and how well the run forecasts."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator

from weaver.data import Series
from weaver.plots.canvas import BLUE, GREEN, GREY, ORANGE, RED, label, legend_below, picture, tick_in, time_unit
from weaver.training.metrics import Scores
from weaver.training.report import METRICS, shown_horizons
from weaver.training.scoring import forecaster
from weaver.training.stored import StoredRun

SHOWN_SENSORS = 3
SHOWN_STEPS = 432  # a day and a half of five-minute steps
MOST_FORECASTS = 250_000  # windows x sensors; drawing must not take as long as scoring


def draw_run(run: StoredRun, series: Series) -> None:
    """Puts curves.png, horizons.png and forecast.png in a finished run's folder. `series` is what trained it."""
    metrics, record = run.metrics, run.record
    draw_curves(run.folder / "curves.png", run.log, run.config["loss"])
    if "test" in metrics:
        part, baselines = "test", metrics["baselines"]
        windows = range(record.test_row, record.test_row + metrics["windows"]["test"])
    else:
        part, baselines = "validation", metrics["validation_baselines"]
        windows = range(record.validation_row, record.test_row)
    draw_horizons(run.folder / "horizons.png", {run.model.name: metrics[part], **baselines}, part, series.step)
    shown = min(SHOWN_STEPS, max(MOST_FORECASTS // len(record.sensors), 2))
    draw_forecast(run.folder / "forecast.png", run, series, windows[:shown], part)


def draw_curves(path: Path, log: pd.DataFrame, loss: str) -> None:
    with picture(path, "Training", 6.5, 4) as figure:
        axes = figure.subplots()
        axes.plot(log["train_loss"], ".-", color=GREY, label=f"training loss ({'MAE' if loss == 'mae' else 'Huber'})")
        axes.plot(log["validation_mae"], ".-", color=BLUE, label="validation MAE")
        best = log.index[int(log["validation_mae"].argmin())]
        axes.plot(best, log["validation_mae"].min(), "o", color=RED, label=f"kept: epoch {best}")
        axes.set(xlabel="epoch", ylabel="error, in the readings' units")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()


def draw_horizons(path: Path, scores: Mapping[str, Scores], part: str, step: pd.Timedelta | None = None) -> None:
    with picture(path, f"Error by horizon, on the {part} windows", 10, 3.8) as figure:
        for axes, (metric, heading) in zip(figure.subplots(1, 3), METRICS.items(), strict=True):
            for (name, score), color in zip(scores.items(), cycle((BLUE, GREY, ORANGE, GREEN, RED))):
                errors = np.array(score["by_horizon"][metric], dtype=float)
                length, unit = time_unit(step, len(errors))
                axes.plot(
                    np.arange(1, len(errors) + 1) * length, errors, ".-", color=color, label=name.replace("_", " ")
                )
            axes.set(title=heading, xlabel=f"{unit} ahead", ylim=(0, None))
            tick_in(axes.xaxis, unit)
        legend_below(figure, axes)


def draw_forecast(path: Path, run: StoredRun, series: Series, starts: range, part: str) -> None:
    """Readings against the forecasts made a few steps and a whole horizon earlier."""
    history, horizon = run.model.task.history, run.model.task.horizon
    rows = slice(starts.start + history, starts.stop + history + horizon - 1)
    truth = series.values[rows]
    sensors = varied_sensors(truth, SHOWN_SENSORS)
    windows, forecast = run.windows(series), forecaster(run.model, run.record.scaler)
    batches = torch.arange(starts.start, starts.stop, device=run.device).split(run.batch_size)
    forecasts = torch.cat([forecast(windows.cut(batch))[:, :, sensors] for batch in batches]).cpu().numpy()
    times = np.arange(len(series.values))[rows] if series.times is None else series.times[rows]
    length, unit = time_unit(series.step, horizon)

    title = f"Forecast against truth: {label(Path(series.name).name)}, start of the {part} period"
    with picture(path, title, 10, 1 + 2 * len(sensors)) as figure:
        column = figure.subplots(len(sensors), sharex=True, squeeze=False)[:, 0]
        for index, (axes, sensor) in enumerate(zip(column, sensors, strict=True)):
            axes.plot(times, truth[:, sensor], color="black", linewidth=0.8, label="truth")
            for ahead, color in {shown_horizons(horizon)[0]: BLUE, horizon: ORANGE}.items():
                at = times[ahead - 1 :][: len(starts)]
                name = f"forecast {ahead * length:g} {unit.removesuffix('s' * (ahead * length == 1))} ahead"
                axes.plot(at, forecasts[:, ahead - 1, index], color=color, linewidth=1.1, label=name)
            axes.set_title(f"sensor {label(series.sensors[sensor])}", loc="left")
            axes.set_ylabel(label(series.measure or "reading"))
        axes.set_xlabel("step" if series.times is None else "")
        legend_below(figure, axes)


def varied_sensors(readings: np.ndarray, count: int) -> list[int]:
    """Sensors from the one whose readings vary most to the median one. No forecast has a say in the choice."""
    frame = pd.DataFrame(readings)
    variation = (frame.std() * frame.notna().mean()).fillna(0).to_numpy()
    order = np.argsort(-variation, kind="stable")
    count = min(count, len(order))
    return order[np.linspace(0, max(len(order) // 2, count - 1), count).astype(int)].tolist()
