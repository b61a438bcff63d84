"""The derived tolerance that every backend is held to.

A result may be off by twice the `torch` backend's error, plus (eps(dtype) + eps(float32) * sqrt(terms)) * max|oracle|,
where `terms` counts the products summed into one element.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Deviation(NamedTuple):
    """The largest error in the output or in one gradient."""

    name: str
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance  # False for NaN


def deviation(
    name: str, result: Tensor, oracle: Tensor, yardstick: Tensor, dtype: torch.dtype, terms: int
) -> Deviation:
    """`oracle` is in float64, and `yardstick` is the `torch` backend's result on inputs of `dtype`."""
    rounding = (torch.finfo(dtype).eps + torch.finfo(torch.float32).eps * math.sqrt(terms)) * _largest(oracle)
    tolerance = 2 * _largest(yardstick - oracle) + rounding
    # An overflowed yardstick must not excuse anything.
    return Deviation(name, _largest(result - oracle), tolerance if math.isfinite(tolerance) else rounding)


def _largest(x: Tensor) -> float:
    return float(x.abs().max()) if x.numel() else 0.0
