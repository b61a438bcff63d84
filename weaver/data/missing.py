"""Decides which numbers stand for missing readings, and turns them into NaN."""

from typing import Literal

import numpy as np

from weaver.data.limits import BLOCK_CELLS, row_blocks
from weaver.data.messages import quoted
from weaver.errors import InputError

Zeros = Literal["missing", "real"]
USUAL_CODES = (-1, -9, -99, -999, -9999)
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


def judge_codes(values: np.ndarray) -> str:
    """The option --missing-codes for these readings. If they are never negative, every usual code counts."""
    lowest, highest, whole = 0.0, 0.0, True  # of the readings, without the codes
    if np.fmin.reduce(values, axis=None) < 0:
        for rows in row_blocks(*values.shape):
            block = values[rows][~np.isin(values[rows], USUAL_CODES) & ~np.isnan(values[rows])]
            lowest, highest = min(lowest, block.min(initial=0)), max(highest, block.max(initial=0))
            whole = whole and np.array_equal(block, np.rint(block))
    signed = lowest < 0 or (whole and 0 < highest <= 2 and (values == -1).any())  # such as -1, 0 and 1
    codes = [code for code in USUAL_CODES if not signed or code < min(-10 * max(-lowest, highest), -99)]
    return ",".join(map(str, codes)) or "none"


def parse_codes(option: str) -> list[float]:
    try:
        return [] if option.lower() == "none" else [float(code) for code in option.split(",")]
    except ValueError:
        raise InputError(f"--missing-codes takes numbers such as -1,9999, or none, not {quoted(option)}") from None


def blank(values: np.ndarray, codes: list[float]) -> list[float]:
    """Replaces `codes` by NaN, in place, and returns those that occurred."""
    found = set()
    for block in (values[rows] for rows in row_blocks(*values.shape)):
        lowest = np.fmin.reduce(block, axis=None)
        for code in codes:
            if np.float32(code) >= lowest and (cells := block == np.float32(code)).any():
                np.putmask(block, cells, np.nan)
                found.add(code)
    return sorted(found, key=abs)
