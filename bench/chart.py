"""Time and memory against the number of nodes."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from bench.jobs import Row

_SHARED = {"dtype": "float32", "backward": True, "score": "tanimoto"}
PANELS = {
    "Kronecker-Tanimoto, heads of 16": {"op": "kronecker_attention", "mask": None, "width": 16, "steps": 12, **_SHARED},
    "Masked, 10 neighbours, heads of 38": {"op": "masked_attention", "mask": "k10", "width": 38, **_SHARED},
}
SIDES = {"peer": ("fastest peer", "#b3541e", "s"), "ours": ("Weaver", "#1f5fa8", "o")}
MEASURES = {"ms": "time, ms", "peak_mb": "peak memory, MB"}


def draw(rows: list[Row], path: Path) -> bool:
    """Per head and 12-step window, since larger graphs are measured on smaller batches. False if there is no data."""
    lines = {title: _largest_batches(rows, wanted) for title, wanted in PANELS.items()}
    if not any(lines.values()):
        return False
    figure = Figure(figsize=(9, 6), layout="constrained")
    figure.suptitle("Forward and backward in float32, per head and 12-step window")
    plain_number = FuncFormatter(lambda value, _: f"{value:,.10g}")
    for column, (title, chosen) in zip(figure.subplots(2, len(PANELS), sharex="col").T, lines.items(), strict=True):
        column[0].set_title(title, fontsize=11)
        column[1].set_xlabel("nodes")
        for axes, (key, label) in zip(column, MEASURES.items(), strict=True):
            for side, (name, color, marker) in SIDES.items():
                having = [row for row in chosen if side in row]
                values = [row["contenders"][row[side]][key] / _windows(row) for row in having]
                axes.plot([row["case"]["nodes"] for row in having], values, label=name, color=color, marker=marker)
            if chosen:
                axes.set(xscale="log", yscale="log")
            axes.set_ylabel(label)
            axes.xaxis.set_major_formatter(plain_number)
            axes.yaxis.set_major_formatter(plain_number)
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
        column[0].legend(frameon=False)
    figure.savefig(path, dpi=110)
    return True


def _largest_batches(rows: list[Row], wanted: dict[str, object]) -> list[Row]:
    matching = [row for row in rows if row["kind"] == "op" and "ours" in row and wanted.items() <= row["case"].items()]
    by_nodes = {row["case"]["nodes"]: row for row in sorted(matching, key=_windows)}
    return [by_nodes[nodes] for nodes in sorted(by_nodes)]


def _windows(row: Row) -> float:
    case = row["case"]
    return case["batch"] * case["heads"] * case["steps"] / 12
