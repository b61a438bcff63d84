"""Data read for a trained run: whether it fits the model, and which of its windows the model has never seen."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from weaver.data import ReadOptions, Series, read_series
from weaver.data.grid import format_step
from weaver.data.messages import quoted
from weaver.errors import InputError
from weaver.training.record import Record, fingerprint

Data = str | os.PathLike[str] | pd.DataFrame | np.ndarray | Series
Part = Literal["test", "validation", "all"]


def read_for_run(record: Record, data: Data | None, read_options: Mapping[str, Any]) -> Series:
    series = data if isinstance(data, Series) else _read(record, data, ReadOptions(**read_options))
    if record.step is not None:
        if series.step is None:
            raise InputError(f"{series.name} has no times, and the run needs them: give the first row's with --start")
        if series.step != record.step:
            raise InputError(
                f"{series.name} has a step of {format_step(series.step)}, but the run was trained on "
                f"{format_step(record.step)}; resample the data, or train a run on it"
            )
    if series.measure and record.measure and series.measure.casefold() != record.measure.casefold():
        channel = record.read_options.measure or ""  # a preset names the measure that an array only numbers
        if not channel.isdecimal() or series.options.measure != channel:
            raise InputError(f"the run forecasts the measure {quoted(record.measure)}, not {quoted(series.measure)}")
    return series.select(record.sensors)


def _read(record: Record, data: Any, given: ReadOptions) -> Series:
    source = record.source if data is None else data
    if source is None:
        raise InputError("the run was trained on data in memory, so give the data")
    if given.start and not given.step and record.step is not None:
        given = replace(given, step=format_step(record.step))
    own = record.read_options.overridden_by(given)
    if data is None and own.preset:
        return read_series(source, own)
    series = read_series(source, record.read_options.for_new_data().overridden_by(given))
    # The stored start dates the training readings alone: later ones may have taken their place, under the same name.
    rows = len(series.values)
    if series.step is None and record.step is not None and (rows == record.rows if own.preset else rows >= record.rows):
        dated = read_series(source, own)
        if _begins_with_training_data(record, dated):
            return dated
    return series


def starts_of(record: Record, series: Series, part: Part) -> Tensor:
    """The first rows of the windows in that part of the series."""
    length = record.model.task.history + record.model.task.horizon
    starts = torch.arange(max(len(series.values) - length + 1, 0))
    if not len(starts):
        raise InputError(
            f"too short: scoring needs at least {length} steps, and {series.name} has {len(series.values)}"
        )
    if part not in ("test", "validation", "all"):
        raise InputError(f"--part must be test, validation or all, not {quoted(part)}")
    if part == "all":
        return starts
    if _begins_with_training_data(record, series):
        return starts[record.test_row :] if part == "test" else starts[record.validation_row : record.test_row]
    if part == "validation":
        raise InputError(f"{series.name} is not the data that the run was trained on, so it has no validation part")
    if series.times is None or record.first_time is None or record.test_time is None:
        raise InputError(
            f"{series.name} is not the run's own data, and without times there is no telling which windows the model "
            "has seen; add --part all to score them all"
        )
    after = series.times[: len(starts)] >= pd.Timestamp(record.test_time)
    before = series.times[length - 1 :] < pd.Timestamp(record.first_time)
    if not (after | before).any():
        raise InputError(f"{series.name} lies within the run's training period; add --part all to score it anyway")
    return starts[torch.from_numpy(after | before)]


def _begins_with_training_data(record: Record, series: Series) -> bool:
    head = series.head(record.rows)
    return fingerprint(replace(head, times=None) if record.step is None else head) == record.fingerprint
