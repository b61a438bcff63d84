"""Scores as a table for the terminal."""

from collections.abc import Mapping

from weaver.training.metrics import Scores

METRICS = {"mae": "MAE", "rmse": "RMSE", "mape": "MAPE%"}
COLUMN = 7


def shown_horizons(horizon: int) -> list[int]:
    """A quarter, a half and all of the horizon: 3, 6 and 12 for the benchmarks."""
    return sorted({max(horizon // 4, 1), max(horizon // 2, 1), horizon})


def score_table(scores: Mapping[str, Scores]) -> str:
    """A row for each forecast, with three metrics at each shown horizon and overall."""
    horizons = shown_horizons(len(next(iter(scores.values()))["by_horizon"]["mae"]))
    titles = [*(f"horizon {horizon}" for horizon in horizons), "overall"]
    rows = {"": [heading for _ in titles for heading in METRICS.values()]}
    for name, score in scores.items():
        values = [score["by_horizon"][metric][horizon - 1] for horizon in horizons for metric in METRICS]
        rows[name.replace("_", " ")] = [_number(value) for value in values + [score[metric] for metric in METRICS]]
    first = max(map(len, rows))
    width = max(COLUMN, *(len(cell) + 1 for cells in rows.values() for cell in cells))
    lines = [" " * first + "".join(f"  {title:>{3 * width}}" for title in titles)]
    for name, cells in rows.items():
        groups = ("".join(cell.rjust(width) for cell in cells[at : at + 3]) for at in range(0, len(cells), 3))
        lines.append("  ".join([name.ljust(first), *groups]))
    return "\n".join(lines)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if 0.1 <= value < 1e6 or value == 0 else f"{value:.2g}"  # occupancies are small fractions
