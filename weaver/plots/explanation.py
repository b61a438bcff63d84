"""Pictures of what lies behind one of Weaver's forecasts."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from weaver.plots.canvas import BLUE, GREEN, ORANGE, RED, label, picture, time_unit
from weaver.plots.prediction import plot_forecast, plot_readings
from weaver.training.explanation import ForecastExplanation

HEADS_PER_ROW = 4
SHOWN_SOURCES = 15
SOURCE_COLORS = (RED, ORANGE, GREEN)


def draw_explanation(explanation: ForecastExplanation, folder: Path) -> list[Path]:
    """Draws explained.png, and those of factors.png, influences.png and dictionary.png that the model has."""
    drawings = {
        "explained.png": (_draw_forecast, explanation.forecast),
        "factors.png": (_draw_factors, explanation.spatial),
        "influences.png": (_draw_influences, explanation.influence),
        "dictionary.png": (_draw_dictionary, explanation.dictionary),
    }
    paths = []
    for name, (draw, values) in drawings.items():
        if values is not None:
            paths.append(folder / name)
            draw(paths[-1], explanation, values)
    return paths


def _draw_forecast(path: Path, explanation: ForecastExplanation, forecast: np.ndarray) -> None:
    """The sensor's forecast and what came of it, above the readings of the sensors that it attends to most."""
    inputs, sensor = explanation.inputs, explanation.sensor
    sources = [] if explanation.influence is None else _strongest(explanation.influence)
    sources = [source for source in sources if source != sensor][: len(SOURCE_COLORS)]
    with picture(path, f"The forecast from {explanation.moment}", 8, 6 if sources else 3.6) as figure:
        panels = figure.subplots(1 + bool(sources), sharex=True, squeeze=False)[:, 0]
        ahead = plot_forecast(panels[0], inputs, forecast, sensor)
        if len(truth := explanation.truth[:, sensor]):
            panels[0].plot(ahead[: len(truth)], truth, ".:", color="black", markersize=3, label="what followed")
        if sources:
            panels[1].set_title("the other sensors that it attends to most", loc="left")
            panels[1].set(xlabel=panels[0].get_xlabel(), ylabel=panels[0].get_ylabel())
            panels[0].set_xlabel("")
        for source, color in zip(sources, SOURCE_COLORS, strict=False):
            plot_readings(panels[1], inputs, source, len(forecast), color, f"sensor {label(inputs.sensors[source])}")
        for axes in panels:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _strongest(influence: np.ndarray) -> list[int]:
    """The sensors with any influence, from the strongest; one at least."""
    strength = np.abs(influence).sum((0, 1))
    return np.argsort(-strength, kind="stable")[: max(np.count_nonzero(strength), 1)].tolist()


def _lags(explanation: ForecastExplanation, steps: int) -> tuple[list[str], str]:
    """How long ago each input step was, and the name of that axis."""
    length, unit = time_unit(explanation.inputs.step, steps)
    return [f"{lag * length:g}" for lag in reversed(range(steps))], f"{unit} ago"


def _draw_factors(path: Path, explanation: ForecastExplanation, spatial: np.ndarray) -> None:
    temporal = explanation.temporal
    assert temporal is not None
    names = [explanation.sensors[index] for index in explanation.mapped]
    lags, ago = _lags(explanation, temporal.shape[1])
    title = f"Each head's factors at {explanation.moment} (a row attends to the columns)"
    if len(names) < len(explanation.sensors):
        title += f"\n{len(names)} of {len(explanation.sensors):,} sensors"
    columns, rows = min(len(spatial), HEADS_PER_ROW), math.ceil(len(spatial) / HEADS_PER_ROW)
    with picture(path, title, max(1.6 + 3 * columns, 7), 0.6 + 6.2 * rows) as figure:
        grid = figure.subplots(2 * rows, columns, squeeze=False)
        for panels, maps, ticks, kind in (
            (grid[:rows], temporal, lags, ago),
            (grid[rows:], spatial, names, "sensor"),
        ):
            for head, axes in enumerate(panels.flat):
                if head >= len(maps):
                    axes.set_axis_off()
                    continue
                image = _signed_map(axes, maps[head], np.abs(maps).max())
                axes.set(title=f"head {head + 1}, {'temporal' if kind == ago else 'spatial'}", xlabel=kind)
                _name_ticks(axes.xaxis, ticks, most=6 if kind == ago else 12, rotation=0 if kind == ago else 90)
                _name_ticks(axes.yaxis, ticks)
                axes.tick_params(labelleft=head % columns == 0)
            figure.colorbar(image, ax=panels, label="edge weight", shrink=0.8)


def _draw_influences(path: Path, explanation: ForecastExplanation, influence: np.ndarray) -> None:
    sources = _strongest(influence)[:SHOWN_SOURCES]
    names = [explanation.sensors[index] for index in sources]
    lags, ago = _lags(explanation, influence.shape[1])
    title = f"Strongest influences on sensor {label(explanation.sensors[explanation.sensor])} at {explanation.moment}"
    columns, rows = min(len(influence), HEADS_PER_ROW), math.ceil(len(influence) / HEADS_PER_ROW)
    with picture(path, title, max(2 + 2.7 * columns, 7), 0.5 + (1.2 + 0.2 * len(sources)) * rows) as figure:
        grid = figure.subplots(rows, columns, squeeze=False, sharey=True)
        for axes, (head, edges) in zip(grid.flat, enumerate(influence, 1), strict=False):
            image = _signed_map(axes, edges[:, sources].T, np.abs(influence).max())
            axes.set(title=f"head {head}", xlabel=ago)
            _name_ticks(axes.xaxis, lags, most=6)
            _name_ticks(axes.yaxis, names, most=SHOWN_SOURCES)
        for axes in grid.flat[len(influence) :]:
            axes.set_axis_off()
        grid[0, 0].set_ylabel("from sensor")
        figure.colorbar(image, ax=grid, label="edge weight")


def _draw_dictionary(path: Path, explanation: ForecastExplanation, weights: np.ndarray) -> None:
    used = np.count_nonzero(weights, axis=1).mean()
    title = f"Dictionary use at {explanation.moment}: {used:.1f} of {weights.shape[1]} atoms per sensor, on average"
    with picture(path, title, 8.5, 6.5) as figure:
        total, each = figure.subplots(2, sharex=True, height_ratios=(1, 4))
        total.bar(np.arange(weights.shape[1]), weights.mean(0), color=BLUE)
        total.set_ylabel("mean weight")
        image = each.imshow(weights, cmap="Blues", vmin=0, aspect="auto")
        each.set(xlabel="atom", ylabel="sensor")
        each.xaxis.set_major_locator(MaxNLocator(integer=True))
        _name_ticks(each.yaxis, explanation.sensors, most=26)
        figure.colorbar(image, ax=each, label="weight")


def _signed_map(axes: Axes, values: np.ndarray, limit: float) -> AxesImage:
    """Positive is red and negative blue, with zero always white."""
    limit = limit or 1.0
    return axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")


def _name_ticks(axis: Axis, names: Sequence[str], most: int = 12, rotation: int = 0) -> None:
    ticks = range(len(names) - 1, -1, -math.ceil(len(names) / most))
    axis.set_ticks(ticks, [label(names[tick]) for tick in ticks], rotation=rotation, fontsize=8)
