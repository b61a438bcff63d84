"""Embeddings of the time of day and the weekday."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WEEKDAYS = 7


class CalendarEmbedding(nn.Module):
    """An embedding that gives each index that training never saw the mean of those it saw, not its initial values."""

    seen: Tensor

    def __init__(self, size: int, width: int, *, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(std * torch.randn(size, width))
        self.register_buffer("seen", torch.ones(size, dtype=torch.bool))

    def set_seen(self, indices: Tensor) -> None:
        self.seen.zero_()
        self.seen[indices] = True

    def forward(self, indices: Tensor) -> Tensor:
        seen = self.seen[:, None]
        mean = (self.weight * seen).sum(0) / seen.sum().clamp(min=1)
        return F.embedding(indices, torch.where(seen, self.weight, mean))


class CalendarEmbeddings(nn.Module):
    def __init__(self, steps_per_day: int, time_of_day_width: int, weekday_width: int, *, std: float) -> None:
        super().__init__()
        self.time_of_day = CalendarEmbedding(steps_per_day, time_of_day_width, std=std)
        self.weekday = CalendarEmbedding(WEEKDAYS, weekday_width, std=std)

    def set_seen(self, time_of_day: Tensor, weekday: Tensor) -> None:
        """Give the calendar of every row that is an input of some training window."""
        self.time_of_day.set_seen(time_of_day)
        self.weekday.set_seen(weekday)

    def forward(self, time_of_day: Tensor, weekday: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Both embeddings of a window's first `steps` steps, each (B, steps, width)."""
        return self.time_of_day(time_of_day[:, :steps]), self.weekday(weekday[:, :steps])
