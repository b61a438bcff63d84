"""Combines readings into longer steps."""

from dataclasses import replace

import numpy as np
import pandas as pd

from weaver.data.grid import format_step, parse_step
from weaver.data.limits import row_blocks
from weaver.data.series import HOUR, Series
from weaver.errors import InputError

_MONDAY = pd.Timestamp("2001-01-01")  # steps begin on the hour, at midnight, or on a Monday


def resample(series: Series, length: str, how: str) -> Series:
    """A sum that lacks a part is missing, since it would be too low. A mean is of the readings that there are."""
    assert series.times is not None and series.step is not None
    step, own = parse_step(length), format_step(series.step)
    if step % series.step:
        raise InputError(f"its times are {own} apart, so --resample needs a --step that is a multiple of that")
    if step == series.step:
        return series
    into = (series.times - _MONDAY) % step
    labels = series.times - into
    begins = np.append(True, labels[1:] != labels[:-1])
    if step <= HOUR:  # the hour that a clock going back repeats stays two hours
        begins |= into < series.step
    starts = np.flatnonzero(begins)
    rows = np.diff(starts, append=len(labels))

    values = np.empty((len(starts), len(series.sensors)), np.float32)
    for columns in row_blocks(*series.values.shape[::-1]):
        present = ~np.isnan(block := series.values[:, columns])
        total = np.add.reduceat(np.where(present, block, 0), starts, dtype=np.float64)
        count = np.add.reduceat(present, starts, dtype=np.int32)
        enough = count == rows[:, None] if how == "sum" else count > 0
        values[:, columns] = np.where(enough, total if how == "sum" else total / np.maximum(count, 1), np.nan)

    whole = slice(int(into[0] >= series.step), len(starts) - int(into[-1] + series.step < step))
    if not len(values[whole]):
        raise InputError(f"its readings do not fill one step of {format_step(step)}")
    note = f"steps of {own} were combined into their {how} over {format_step(step)}"
    if partial := len(values) - len(values[whole]):
        note += f", leaving out {partial} incomplete step(s) at the ends"
    return replace(series, values=values[whole], times=labels[starts][whole], step=step, notes=(*series.notes, note))
