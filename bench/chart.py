"""The headline cases' speed and memory, against the fastest peer's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from bench.tables import Line, in_words, memory_ratio

BLUE, PALE_BLUE, GREEN = "#1f5fa8", "#9dbfe4", "#3d8b6b"


def draw(lines: Sequence[Line], machine: str, path: Path) -> None:
    lines = [line for line in lines if line.job.case.dtype == "float32"]
    figure = Figure(figsize=(10, 1.2 + 0.31 * len(lines)), layout="constrained")
    speed, memory = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    places = np.arange(len(lines))
    for shift, onednn, label, color in (
        (-0.2, False, "PyTorch as installed", BLUE),
        (0.2, True, "PyTorch on oneDNN", PALE_BLUE),
    ):
        ratios = [result.ratio(onednn=onednn) for _, result in lines]
        speed.barh(places + shift, ratios, 0.4, color=color, label=label)
    memory.barh(places, [memory_ratio(result) for _, result in lines], 0.6, color=GREEN)
    for axes, title in ((speed, "Times faster than PyTorch"), (memory, "Times less memory")):
        for bars in axes.containers:
            axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8.5)
        axes.axvline(1, color="0.35", linewidth=0.8, linestyle=":")
        axes.set_title(title, loc="left", fontweight="bold")
        axes.set(xticks=[], xmargin=0.12, ymargin=0.01)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    speed.set_yticks(places, [f"{in_words(job.case)}, {job.case.nodes:,} nodes" for job, _ in lines])
    speed.invert_yaxis()
    figure.legend(frameon=False, loc="upper left", ncols=2, fontsize=9)
    figure.supxlabel(f"Forward and backward in float32, against the fastest PyTorch form. {machine}.", fontsize=9)
    figure.savefig(path, dpi=120)
