"""Which weights dropout keeps. This file is the specification: every backend keeps the same ones for a seed.

Each pair's fate is a hash of the seed and its place, so the backward pass finds it again and nothing is stored.
"""

import math

import torch
from torch import Tensor

_WORD = 2**32 - 1
_KEY_STEP = 0x9E3779B9
_LEVELS = 2**24


def threshold(rate: float) -> int:
    """A pair is dropped if the upper 24 bits of its hash are below this."""
    return round(rate * _LEVELS)


def kept(seed: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
    """bool (...,H,M,N). Rows are numbered in that order, and all arithmetic is on unsigned 32-bit words."""
    rows = torch.arange(math.prod(shape[:-1]), device=seed.device).view(*shape[:-1], 1)
    row_hashes = _mix(_mix((rows ^ seed) & _WORD) ^ ((rows ^ seed) >> 32 & _WORD))
    hashes = _mix((row_hashes + torch.arange(shape[-1], device=seed.device) * _KEY_STEP) & _WORD)
    return hashes >> 8 >= threshold(rate)


def _mix(x: Tensor) -> Tensor:
    """A bijection of 32-bit words, with constants from Chris Wellons's hash prospector."""
    x = (x ^ x >> 16) * 0x21F0AAAD & _WORD
    x = (x ^ x >> 15) * 0x735A2D97 & _WORD
    return x ^ x >> 15
