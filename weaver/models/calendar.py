"""Embeddings of the time of day and the weekday."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WEEKDAYS = 7
HARMONICS = 4


def is_weekend(weekday: Tensor) -> Tensor:
    return weekday >= 5


class SmoothCalendar(nn.Module):
    """An embedding of a few waves over the day and a weekend flag. It is too smooth to memorise single days."""

    def __init__(self, steps_per_day: int, width: int) -> None:
        super().__init__()
        self.steps_per_day = steps_per_day
        self.weight = nn.Parameter(torch.zeros(2 * HARMONICS + 1, width))

    def forward(self, time_of_day: Tensor, weekday: Tensor, steps: int) -> Tensor:
        """The embedding of a window's first `steps` steps: (B, steps, width)."""
        turns = time_of_day[:, :steps, None] * torch.arange(1, HARMONICS + 1, device=time_of_day.device)
        angles = turns.to(self.weight.dtype) * (2 * torch.pi / self.steps_per_day)
        return torch.cat([angles.sin(), angles.cos(), is_weekend(weekday[:, :steps, None])], dim=-1) @ self.weight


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
