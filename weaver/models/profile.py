"""Each node's usual reading at a weekday and time of day, from the training span."""

import torch
from torch import Tensor, nn

from weaver.models.calendar import WEEKDAYS

# A few weeks hold few Tuesdays, so the other days count too: workdays for workdays, and weekends for weekends.
SAME_KIND_OF_DAY = 0.15
OTHER_KIND_OF_DAY = 0.01
NODE_MEAN = 1e-4  # decides only where no day has a reading
CHUNK_ELEMENTS = 1 << 22


def _day_weights() -> Tensor:
    """(7, 7): how much a reading on one weekday counts toward the profile of another."""
    weekend = torch.arange(WEEKDAYS) >= 5
    weights = torch.where(weekend[:, None] == weekend, SAME_KIND_OF_DAY, OTHER_KIND_OF_DAY)
    return weights.fill_diagonal_(1.0).double()


class WeeklyProfile(nn.Module):
    """Weighted means of the training span, by weekday, time of day and node.

    A mean that included a training window's own targets would give them away. So training reads `held_out`, whose row
    t leaves out every reading that can share a window with row t. That table is as large as the span, and is not saved.
    """

    table: Tensor
    held_out: Tensor

    def __init__(self, steps_per_day: int, num_nodes: int, window: int) -> None:
        super().__init__()
        self.window = window
        self.register_buffer("table", torch.zeros(WEEKDAYS, steps_per_day, num_nodes))
        self.register_buffer("held_out", torch.zeros(0, num_nodes), persistent=False)

    def fit(self, readings: Tensor, time_of_day: Tensor, weekday: Tensor) -> None:
        """readings (T, N) are scaled, and NaN where missing; the calendar indices are (T,)."""
        self.held_out = self.table.new_empty(readings.shape)
        step = max(CHUNK_ELEMENTS // len(readings), 1)
        for first in range(0, readings.shape[1], step):
            nodes = slice(first, first + step)
            chunk = readings[:, nodes].double()
            observed = ~chunk.isnan()
            terms = torch.stack([chunk.nan_to_num(0.0), observed.double()], dim=1)  # (T, 2, n): sums and counts
            prior = NODE_MEAN * torch.stack([chunk.nanmean(0).nan_to_num(0.0), torch.ones_like(chunk[0])])
            totals = self._weighted_totals(terms, time_of_day, weekday) + prior
            self.table[..., nodes] = totals[:, :, 0] / totals[:, :, 1]
            others = self._without_nearby_rows(totals[weekday, time_of_day], terms, time_of_day, weekday)
            self.held_out[:, nodes] = others[:, 0] / others[:, 1]

    def forward(self, time_of_day: Tensor, weekday: Tensor, first_row: Tensor | None) -> Tensor:
        """The profile of each window's input and target steps: (B, P + Q, N)."""
        if not self.training or not len(self.held_out):
            return self.table[weekday, time_of_day]
        if first_row is None:
            raise ValueError("in training mode first_row is needed, or the profile would contain the targets")
        return self.held_out[first_row[:, None] + torch.arange(self.window, device=first_row.device)]

    def _weighted_totals(self, terms: Tensor, time_of_day: Tensor, weekday: Tensor) -> Tensor:
        slots = self.table.shape[1]
        totals = terms.new_zeros(WEEKDAYS * slots, *terms.shape[1:]).index_add_(0, weekday * slots + time_of_day, terms)
        return torch.tensordot(_day_weights(), totals.unflatten(0, (WEEKDAYS, slots)), dims=1)

    def _without_nearby_rows(self, totals: Tensor, terms: Tensor, time_of_day: Tensor, weekday: Tensor) -> Tensor:
        totals -= terms
        weights = _day_weights()
        for distance in range(1, min(self.window, len(terms))):  # matches only where a window spans more than a day
            early = (time_of_day[:-distance] == time_of_day[distance:]).nonzero()[:, 0]
            late = early + distance
            weight = weights[weekday[early], weekday[late]][:, None, None]
            totals[early] -= weight * terms[late]
            totals[late] -= weight * terms[early]
        return totals
