"""What a run remembers of its training span, apart from the model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from weaver.checked import Checked
from weaver.data import Plausibility, Series
from weaver.data.limits import row_blocks
from weaver.errors import InputError
from weaver.models.calendar import calendar_indices, is_day_off


def observed_chunks(values: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of rows: where each lies, its float64 readings (0 where missing), and which were observed."""
    for rows in row_blocks(*values.shape):
        block = values[rows]
        observed = ~np.isnan(block)
        yield rows, np.where(observed, block.astype(np.float64), 0), observed


@dataclass(frozen=True)
class Scaler(Checked):
    """One mean and deviation for all sensors, from the readings that are present."""

    mean: float
    deviation: float
    nonnegative: bool  # no reading was below zero, so no forecast should be

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        count = sum(int(observed.sum()) for _, _, observed in observed_chunks(values))
        if not count:
            raise InputError(f"the first {len(values)} steps, which are for training, hold no reading")
        mean = sum(float(block.sum()) for _, block, _ in observed_chunks(values)) / count
        squares = sum(float(((block - mean) ** 2).sum(where=seen)) for _, block, seen in observed_chunks(values))
        return cls(mean, math.sqrt(squares / count) or 1.0, nonnegative=bool(np.nanmin(values) >= 0))

    def scale(self, readings: Tensor) -> Tensor:
        return (readings - self.mean) / self.deviation

    def unscale(self, scaled: Tensor) -> Tensor:
        return scaled * self.deviation + self.mean


@dataclass(frozen=True, eq=False)
class Usual:
    """What each sensor read in the training span: its averages, for the baselines, and its limits, for the guard."""

    time_of_day: Tensor  # (slots, N); one slot if there is no calendar
    kind_of_day: Tensor | None  # (2, slots, N): on workdays, and on weekends and holidays. Formats 1 and 2 lack it
    limits: Plausibility

    @classmethod
    def fit(cls, span: Series, limits: Plausibility, fallback: float) -> Self:
        """A mean over no reading gives way to the next wider one: over all days, all times, and then `fallback`."""
        calendar = span.calendar()
        slots, cell = 1, torch.zeros(len(span.values), dtype=torch.int64)
        if calendar is not None:
            time_of_day, weekday = calendar_indices(calendar)
            slots, cell = calendar.slots_per_day, time_of_day + calendar.slots_per_day * is_day_off(weekday)
        totals = torch.zeros(2, 2 * slots, len(span.sensors), dtype=torch.float64)
        for rows, block, observed in observed_chunks(span.values):
            totals[0].index_add_(0, cell[rows], torch.from_numpy(block))
            totals[1].index_add_(0, cell[rows], torch.from_numpy(observed).double())
        sums, counts = totals.unflatten(1, (2, slots))
        overall = (sums.sum((0, 1)) / counts.sum((0, 1))).nan_to_num(fallback)
        time_of_day = torch.where(counts.sum(0) > 0, sums.sum(0) / counts.sum(0), overall)
        return cls(time_of_day.float(), torch.where(counts > 0, sums / counts, time_of_day).float(), limits)

    def to_tensors(self) -> dict[str, Tensor]:
        assert self.kind_of_day is not None
        limits = {name: torch.from_numpy(values) for name, values in self.limits.to_arrays().items()}
        return {"time_of_day": self.time_of_day, "kind_of_day": self.kind_of_day, **limits}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], version: int, scaler: Scaler) -> Self:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        if version >= 3:
            return cls(tensors["time_of_day"], tensors["kind_of_day"], Plausibility.from_arrays(arrays))
        limits = Plausibility.from_averages(arrays["time_of_day"], scaler.deviation, nonnegative=scaler.nonnegative)
        return cls(tensors["time_of_day"], None, limits)
