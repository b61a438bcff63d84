"""Each node's usual reading at a weekday and time of day, from the training span."""

import torch
from torch import Tensor, nn

from weaver.models.calendar import HOLIDAY, SATURDAY, SUNDAY, WEEKDAYS, is_day_off

# A few weeks hold few Tuesdays, so the other days count too: workdays for workdays, and weekends for weekends.
SAME_KIND_OF_DAY = 0.15
OTHER_KIND_OF_DAY = 0.01
# A holiday is taken for a weekend day until some have been seen. It says next to nothing about workdays, or they of it.
FOR_A_HOLIDAY = {SATURDAY: 0.1, SUNDAY: 0.3, HOLIDAY: 1.0}
UNRELATED_DAY = 3e-4
NODE_MEAN = 1e-4  # decides only where no day has a reading
OLDEST = 0.01  # the least weight that age leaves, so that a node that has fallen silent keeps its pattern
CHUNK_ELEMENTS = 1 << 22


def _day_weights() -> Tensor:
    """(8, 8): how much a reading on the column's day counts toward the profile of the row's."""
    off = is_day_off(torch.arange(HOLIDAY + 1))
    weights = torch.where(off[:, None] == off, SAME_KIND_OF_DAY, OTHER_KIND_OF_DAY)
    weights[HOLIDAY] = weights[:, HOLIDAY] = UNRELATED_DAY
    weights[HOLIDAY, list(FOR_A_HOLIDAY)] = torch.tensor(list(FOR_A_HOLIDAY.values()))
    return weights.fill_diagonal_(1.0).double()


class WeeklyProfile(nn.Module):
    """The training span by weekday, time of day and node, in one or two channels: a weighted mean, and a median.

    A reading's weight in the mean halves with every `half_life` days of its age, so the mean follows a drifting sensor.
    The median is over the same weekday alone, and ignores incidents. With `holidays`, those are an eighth weekday,
    whose readings are too rare to age; without, a holiday is read as a Sunday.

    A profile that included a training window's own targets would give them away. So training reads `held_out`, whose
    row t leaves out every reading that can share a window with row t. It is as long as the span, and is not saved.
    """

    table: Tensor
    median: Tensor | None
    held_out: Tensor

    def __init__(
        self,
        steps_per_day: int,
        num_nodes: int,
        window: int,
        *,
        half_life: float = 0,
        median: bool = False,
        holidays: bool = False,
    ) -> None:
        super().__init__()
        self.window, self.half_life, self.channels = window, half_life, 1 + median
        self.days = WEEKDAYS + holidays
        self.register_buffer("table", torch.zeros(self.days, steps_per_day, num_nodes))
        self.register_buffer("median", torch.zeros_like(self.table) if median else None)
        self.register_buffer("held_out", torch.zeros(0, self.channels, num_nodes), persistent=False)

    def fit(self, readings: Tensor, time_of_day: Tensor, weekday: Tensor, *, rows_per_day: float = 0) -> None:
        """readings (T, N) are scaled, and NaN where missing; the calendar indices are (T,).

        `rows_per_day` is needed where rows are closer than the times of day.
        """
        self.held_out = self.table.new_empty(len(readings), self.channels, readings.shape[1])
        weekday = weekday.clamp(max=self.days - 1)
        pairs = self._pairs_in_one_window(time_of_day)
        age = torch.arange(len(readings), 0, -1, dtype=torch.float64) / max(rows_per_day, self.table.shape[1])
        weights = (0.5 ** (age * (weekday != HOLIDAY) / (self.half_life or torch.inf))).clamp(min=OLDEST)
        step = max(CHUNK_ELEMENTS // len(readings), 1)
        for first in range(0, readings.shape[1], step):
            nodes = slice(first, first + step)
            means, other_means = self._means(readings[:, nodes].double(), weights, time_of_day, weekday, pairs)
            self.table[..., nodes], self.held_out[:, 0, nodes] = means, other_means
            if self.median is not None:
                medians, other_medians = self._medians(readings[:, nodes], time_of_day, weekday, pairs)
                self.median[..., nodes] = torch.where(medians.isnan(), means, medians)
                self.held_out[:, 1, nodes] = torch.where(other_medians.isnan(), other_means, other_medians)

    def forward(self, time_of_day: Tensor, weekday: Tensor, first_row: Tensor | None) -> Tensor:
        """The profile of each window's input and target steps: (B, P + Q, channels, N)."""
        if not self.training or not len(self.held_out):
            tables = (self.table,) if self.median is None else (self.table, self.median)
            return torch.stack([table[weekday.clamp(max=self.days - 1), time_of_day] for table in tables], dim=2)
        if first_row is None:
            raise ValueError("in training mode first_row is needed, or the profile would contain the targets")
        return self.held_out[first_row[:, None] + torch.arange(self.window, device=first_row.device)]

    def _pairs_in_one_window(self, time_of_day: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Earlier and later rows with one time of day: in windows of over a day, or where clocks are turned back."""
        pairs = []
        for distance in range(1, min(self.window, len(time_of_day))):
            early = (time_of_day[:-distance] == time_of_day[distance:]).nonzero()[:, 0]
            pairs.append((early, early + distance))
        return pairs

    def _means(
        self,
        readings: Tensor,
        weights: Tensor,
        time_of_day: Tensor,
        weekday: Tensor,
        pairs: list[tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        """The table (days, slots, n), and its held-out rows (T, n)."""
        slots, day_weights = self.table.shape[1], _day_weights()[: self.days, : self.days]
        terms = torch.stack([readings.nan_to_num(0.0), (~readings.isnan()).double()], dim=1)  # sums and counts
        terms *= weights[:, None, None]
        prior = NODE_MEAN * torch.stack([readings.nanmean(0).nan_to_num(0.0), torch.ones_like(readings[0])])
        totals = terms.new_zeros(self.days * slots, *terms.shape[1:])
        totals.index_add_(0, weekday * slots + time_of_day, terms)
        totals = torch.tensordot(day_weights, totals.unflatten(0, (self.days, slots)), dims=1) + prior
        others = totals[weekday, time_of_day] - terms
        for early, late in pairs:
            for row, other in ((early, late), (late, early)):
                others[row] -= day_weights[weekday[row], weekday[other], None, None] * terms[other]
        return totals[:, :, 0] / totals[:, :, 1], others[:, 0] / others[:, 1]

    def _medians(
        self, readings: Tensor, time_of_day: Tensor, weekday: Tensor, pairs: list[tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Like `_means`, but NaN where there is no reading, and at times of the week that one window holds twice."""
        slots = self.table.shape[1]
        cell = weekday * slots + time_of_day
        counts = torch.bincount(cell, minlength=self.days * slots)
        week = cell.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[cell]
        weeks = readings.new_full((len(counts), readings.shape[1], int(counts.max()) + 1), torch.nan)
        weeks[cell, :, week] = readings
        for early, late in pairs:
            weeks[cell[early[weekday[early] == weekday[late]]]] = torch.nan
        ordered = weeks.sort().values  # NaN comes last, and each list has one at least
        size = (~ordered.isnan()).sum(-1, keepdim=True)

        def at(place: Tensor) -> Tensor:
            return ordered.gather(-1, place.clamp(0, ordered.shape[-1] - 1))[..., 0]

        def middle_without_own(place: Tensor) -> Tensor:
            """Taking a reading out of a sorted list moves those from it onward down by one place."""
            kept = at(place)[cell]
            return torch.where(readings <= kept, at(place + 1)[cell], kept)

        whole = (at((size - 1) // 2) + at(size // 2)) / 2
        others = (middle_without_own((size - 2) // 2) + middle_without_own((size - 1) // 2)) / 2
        return whole.unflatten(0, (self.days, slots)), torch.where(readings.isnan(), whole[cell], others)
