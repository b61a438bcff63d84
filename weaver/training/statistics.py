"""What a run remembers of its training span, apart from the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from weaver.checked import Checked
from weaver.data import Series
from weaver.data.limits import row_blocks
from weaver.errors import InputError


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


def average_by_time_of_day(span: Series, fallback: float) -> Tensor:
    """(slots, N): each sensor's mean reading at each time of day; one slot if there is no calendar.

    A slot without readings takes the sensor's overall mean, and a sensor without any takes `fallback`.
    """
    calendar = span.calendar()
    slot = torch.from_numpy(calendar.slot) if calendar else torch.zeros(len(span.values), dtype=torch.int64)
    sums, counts = torch.zeros(2, calendar.slots_per_day if calendar else 1, len(span.sensors), dtype=torch.float64)
    for rows, block, observed in observed_chunks(span.values):
        sums.index_add_(0, slot[rows], torch.from_numpy(block))
        counts.index_add_(0, slot[rows], torch.from_numpy(observed).double())
    overall = (sums.sum(0) / counts.sum(0)).nan_to_num(fallback)
    return torch.where(counts > 0, sums / counts, overall).float()
