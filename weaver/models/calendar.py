"""Embeddings of the time of day and the weekday."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

if TYPE_CHECKING:
    from weaver.data.series import Calendar

WEEKDAYS = 7
SATURDAY, SUNDAY, HOLIDAY = 5, 6, 7  # a holiday takes the place of its weekday
HARMONICS = 4
CALENDAR_FEATURES = 2 * HARMONICS + 1


def calendar_indices(calendar: "Calendar") -> tuple[Tensor, Tensor]:
    """The `time_of_day` and `weekday` that the models take."""
    weekday = torch.tensor(calendar.weekday).masked_fill(torch.tensor(calendar.holiday), HOLIDAY)
    return torch.tensor(calendar.slot), weekday


def is_day_off(weekday: Tensor) -> Tensor:
    return weekday >= SATURDAY


def calendar_features(time_of_day: Tensor, weekday: Tensor, steps_per_day: int) -> Tensor:
    """(...) -> (..., CALENDAR_FEATURES): a few waves over the day, and a flag for weekends and holidays."""
    turns = time_of_day[..., None] * torch.arange(1, HARMONICS + 1, device=time_of_day.device)
    angles = turns * (2 * torch.pi / steps_per_day)
    return torch.cat([angles.sin(), angles.cos(), is_day_off(weekday[..., None])], dim=-1)


class SmoothCalendar(nn.Module):
    """An embedding of `calendar_features`. It is too smooth to memorise single days."""

    def __init__(self, steps_per_day: int, width: int) -> None:
        super().__init__()
        self.steps_per_day = steps_per_day
        self.weight = nn.Parameter(torch.zeros(CALENDAR_FEATURES, width))

    def forward(self, time_of_day: Tensor, weekday: Tensor, steps: int) -> Tensor:
        """The embedding of a window's first `steps` steps: (B, steps, width)."""
        features = calendar_features(time_of_day[:, :steps], weekday[:, :steps], self.steps_per_day)
        return features.to(self.weight.dtype) @ self.weight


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
    """Tables for the time of day and the weekday. Holidays are too few for a row of their own, and share Sunday's."""

    def __init__(self, steps_per_day: int, time_of_day_width: int, weekday_width: int, *, std: float) -> None:
        super().__init__()
        self.time_of_day = CalendarEmbedding(steps_per_day, time_of_day_width, std=std)
        self.weekday = CalendarEmbedding(WEEKDAYS, weekday_width, std=std)

    def set_seen(self, time_of_day: Tensor, weekday: Tensor) -> None:
        """Give the calendar of every row that is an input of some training window."""
        self.time_of_day.set_seen(time_of_day)
        self.weekday.set_seen(weekday.clamp(max=SUNDAY))

    def forward(self, time_of_day: Tensor, weekday: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Both embeddings of a window's first `steps` steps, each (B, steps, width)."""
        return self.time_of_day(time_of_day[:, :steps]), self.weekday(weekday[:, :steps].clamp(max=SUNDAY))
