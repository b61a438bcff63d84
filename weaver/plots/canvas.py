"""A figure in the house style, without pyplot's global state or a display."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from weaver.data.messages import printable
from weaver.data.write import atomic_path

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


@contextmanager
def picture(path: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """Yields a figure of that size in inches, and saves it at `path`."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height), dpi=120, layout="constrained")
        figure.suptitle(title, fontweight="bold")
        yield figure
        with atomic_path(path) as temporary:
            figure.savefig(temporary, format="png")


def label(text: object) -> str:
    """Users' text, short enough for an axis."""
    shown = printable(text)
    return shown if len(shown) <= LONGEST_LABEL else f"{shown[:8]}...{shown[11 - LONGEST_LABEL :]}"
