"""A figure in the house style, without pyplot's global state or a display."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from weaver.data.messages import printable
from weaver.data.write import atomic_path
from weaver.errors import InputError

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a sensor id such as $5 is text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "date.converter": "concise",
}
BLUE, RED, ORANGE, GREEN, GREY = "#2166ac", "#b2182b", "#e08214", "#1b7837", "#777777"
LONGEST_LABEL = 24
FORMATS = (".png", ".svg", ".pdf")


@contextmanager
def picture(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """Yields a figure of that size in inches, and saves it at `path`."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{printable(path)}: a picture's name must end in .png, .svg or .pdf")
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height), dpi=120, layout="constrained")
        figure.suptitle(title, fontweight="bold")
        yield figure
        with atomic_path(path) as temporary:
            figure.savefig(temporary, format=path.suffix[1:].lower())


def legend_below(figure: Figure, axes: Axes) -> None:
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names))


def time_unit(step: pd.Timedelta | None, steps: int) -> tuple[float, str]:
    """A step's length in the unit that suits a span of `steps`, and that unit: minutes, for up to six hours."""
    if step is None:
        return 1, "steps"
    minutes = step / pd.Timedelta(minutes=1)
    limits = (("seconds", 1 / 60, 2), ("minutes", 1, 360), ("hours", 60, 72 * 60), ("days", 1440, math.inf))
    return next((minutes / size, unit) for unit, size, longest in limits if minutes * steps <= longest)


def tick_in(axis: Axis, unit: str) -> None:
    """Ticks at whole numbers that are round in that unit."""
    rounds = (1, 2, 5, 10) if unit in ("steps", "days") else (1, 1.2, 1.5, 3, 6, 10)
    axis.set_major_locator(MaxNLocator(7, steps=rounds, integer=True, min_n_ticks=1))


def label(text: object) -> str:
    """Users' text, short enough for an axis."""
    shown = printable(text)
    return shown if len(shown) <= LONGEST_LABEL else f"{shown[:8]}...{shown[11 - LONGEST_LABEL :]}"
