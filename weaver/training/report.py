"""Scores for the terminal: a table, and a verdict in words."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from weaver.data.messages import some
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


def verdict(sums: Mapping[str, Tensor], sensors: Sequence[str]) -> str:
    """Whether the model or a baseline has the lower MAE, overall and sensor by sensor, given their `error_sums`."""
    errors = {name.replace("_", " "): total[0].sum(0) for name, total in sums.items()}  # all are over the same targets
    model = errors.pop("model")
    best = min(errors, key=lambda name: float(errors[name].sum()))
    ours, theirs = float(model.sum()), float(errors[best].sum())
    if theirs < ours:
        text = f"A baseline wins: the MAE of the {best} is {1 - theirs / ours:.1%} below the model's."
    elif theirs == ours:
        text = f"The model is no better than the {best}."
    else:
        text = f"The model's MAE is {1 - ours / theirs:.1%} below that of the best baseline, the {best}."
    if len(sensors) == 1:
        return text
    least, winner = torch.stack(list(errors.values())).min(0)
    beaten = [index for index in (least - model).argsort(stable=True).tolist() if least[index] < model[index]]
    if not beaten:
        return text + " No baseline wins on any sensor."
    wins = {name: [sensors[index] for index in beaten if winner[index] == place] for place, name in enumerate(errors)}
    listed = "; ".join(f"the {name} on {some(won)}" for name, won in wins.items() if won)
    return text + f" A baseline wins on {len(beaten):,} of {len(sensors):,} sensors: {listed}."


def interval_line(scores: Scores) -> str:
    steps = [share for share in scores["by_horizon"]["coverage"] if share is not None]
    return (
        f"The {100 * scores['level']:g}% intervals cover {scores['coverage']:.1%} of the targets ({min(steps):.1%} to "
        f"{max(steps):.1%} by horizon), and are {_number(scores['width'])} wide on average."
    )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if 0.1 <= value < 1e6 or value == 0 else f"{value:.2g}"  # occupancies are small fractions
