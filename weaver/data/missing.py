"""Decides which numbers stand for missing readings, and turns them into NaN."""

from typing import Literal

import numpy as np

from weaver.data.limits import BLOCK_CELLS, row_blocks

Zeros = Literal["missing", "real"]
SENTINELS = (-1, -9, -99, -999, -9999)
SMALL_COUNT = 5  # a count this low can fall to zero by chance
NEAR_ZERO = 0.25  # of the sensor's mean


def judge_zeros(values: np.ndarray) -> tuple[Zeros, str]:
    """Traffic fades to a real zero through small readings; an outage drops there from an ordinary one."""
    sample = values[:, :: -(-values.size // BLOCK_CELLS)]
    if (sample < 0).any():
        return "real", "some readings are negative"
    positive, zero = sample > 0, sample == 0
    if not positive.any():
        return "real", "there are no other readings to compare them with"
    mean = np.where(positive, sample, 0).sum(0, dtype=np.float64) / np.maximum(positive.sum(0), 1)
    counts = not (sample[positive] % 1).any()
    small = sample <= np.maximum(NEAR_ZERO * mean, SMALL_COUNT if counts else 0)
    beside_zero = np.zeros_like(zero)
    beside_zero[1:] |= zero[:-1]
    beside_zero[:-1] |= zero[1:]
    beside_zero &= positive
    if beside_zero.any():
        if small[beside_zero].mean() > 0.5:
            return "real", "readings fade to zero through small values"
        return "missing", "readings drop to zero from ordinary values, as in an outage"
    if (sample <= np.maximum(NEAR_ZERO * mean / 5, SMALL_COUNT if counts else 0))[positive].mean() > 0.01:
        return "real", "readings come close to zero"
    return "missing", "readings stay well above zero"


def find_sentinel(values: np.ndarray) -> int | None:
    """A code such as -1 or -999, if it is the only negative number among readings of some size."""
    lowest = float(np.fmin.reduce(values, axis=None))
    if lowest not in SENTINELS or np.fmax.reduce(values, axis=None) <= SMALL_COUNT:
        return None
    blocks = (values[rows] for rows in row_blocks(*values.shape))
    return None if any(((block < 0) & (block != lowest)).any() for block in blocks) else int(lowest)


def blank(values: np.ndarray, code: int) -> None:
    """Replaces `code` by NaN, in place."""
    for rows in row_blocks(*values.shape):
        np.putmask(values[rows], values[rows] == code, np.nan)
