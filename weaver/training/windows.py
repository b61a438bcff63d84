"""Windows of a series, cut when they are needed, so that memory follows the series."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from weaver.data import Series
from weaver.models.calendar import calendar_indices
from weaver.training.statistics import observed_chunks


class Batch(NamedTuple):
    """B windows of P inputs and Q targets, in real units; NaN is a missing reading."""

    inputs: Tensor  # (B, P, N)
    targets: Tensor  # (B, Q, N)
    time_of_day: Tensor | None  # (B, P + Q)
    weekday: Tensor | None  # (B, P + Q); Monday is 0, and a holiday 7
    starts: Tensor  # (B,), each window's first row


class Windows:
    """Window s has the rows [s, s + history) as inputs and the next `horizon` as targets."""

    def __init__(self, series: Series, history: int, horizon: int, device: torch.device | str = "cpu") -> None:
        self.history, self.horizon = history, horizon
        self.values = torch.from_numpy(np.require(series.values, np.float32, ["C", "W"])).to(device)
        self.offsets = torch.arange(history + horizon, device=device)
        calendar = series.calendar()
        self.indices = None if calendar is None else torch.stack(calendar_indices(calendar)).to(device)  # (2, T)
        self.lost: Tensor | None = None  # (T, N): readings withheld from the inputs, but still scored as targets

    def cut(self, starts: Tensor) -> Batch:
        rows = starts[:, None] + self.offsets
        input_rows, target_rows = rows[:, : self.history], rows[:, self.history :]
        inputs = self.values[input_rows]
        return Batch(
            inputs if self.lost is None else inputs.masked_fill(self.lost[input_rows], torch.nan),
            self.values[target_rows],
            *self.calendar(starts),
            starts,
        )

    def calendar(self, starts: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """The time of day and the weekday of the windows' steps."""
        if self.indices is None:
            return None, None
        time_of_day, weekday = self.indices[:, starts[:, None] + self.offsets]
        return time_of_day, weekday

    def knock_out(self, share: float, seed: int) -> None:
        """Withholds a random share of the readings from every window that would have them as inputs."""
        lost = torch.empty(self.values.shape, dtype=torch.bool)
        self.lost = lost.bernoulli_(share, generator=torch.Generator().manual_seed(seed)).to(self.values.device)


def count_targets(series: Series, history: int, horizon: int) -> Tensor:
    """For each window, how many of its targets were observed."""
    per_row = np.concatenate([observed.sum(1) for _, _, observed in observed_chunks(series.values)])
    return torch.from_numpy(per_row[history:]).unfold(0, horizon, 1).sum(1)
