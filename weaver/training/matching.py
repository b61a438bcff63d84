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
from weaver.data.messages import quoted, some
from weaver.data.series import numbered
from weaver.errors import InputError
from weaver.training.record import Record, fingerprint

Data = str | os.PathLike[str] | pd.DataFrame | np.ndarray | Series
Part = Literal["test", "validation", "all"]


def read_alike(record: Record, data: Data | None, read_options: Mapping[str, Any]) -> Series:
    """`data`, by default the run's own, read as that was. Raises unless its step and measure are the run's."""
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
    return replace(series, holidays=record.holidays, slots_per_day=record.model.task.steps_per_day)


def with_sensors(series: Series, sensors: tuple[str, ...]) -> Series:
    """A column for each of the run's `sensors`, empty where it is absent; a note names the unknown ones."""
    if series.sensors == sensors:
        return series
    columns, wanted = pd.Index(series.sensors).get_indexer(pd.Index(sensors)), set(sensors)
    absent = [sensor for sensor, column in zip(sensors, columns, strict=True) if column < 0]
    unknown = [sensor for sensor in series.sensors if sensor not in wanted]
    if (
        series.sensors == numbered(len(series.sensors))
        and sensors == numbered(len(sensors))
        and not series.options.sensor_column
    ):
        raise InputError(
            f"{series.name} has {len(series.sensors):,} numbered columns and the run {len(sensors):,}, so there is no "
            "telling which sensor is which; keep an empty column for each absent sensor"
        )
    if 2 * len(absent) > len(sensors):
        raise InputError(
            f"{series.name} lacks most of the run's sensors ({some(absent)})"
            + (f" and has the unknown sensors {some(unknown)}" if unknown else "")
            + "; sensors are matched by id"
        )
    values = series.values.take(columns, axis=1)
    values[:, columns < 0] = np.nan
    notes = [f"the run does not know the sensors {some(unknown)}; `weaver update` adds them"] if unknown else []
    return replace(series, values=values, sensors=sensors, notes=(*series.notes, *notes))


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
        starts = starts[record.test_row :] if part == "test" else starts[record.validation_row : record.test_row]
        if not len(starts):
            raise InputError(
                f"the run was updated on all of {series.name}, so no {part} window is left; give later data"
            )
        return starts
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


def rows_until(series: Series, at: object) -> int:
    """How many rows lead up to the time, or step, `at`."""
    at = str(at)
    if series.times is None:
        if not (at.isdecimal() and 1 <= int(at) <= len(series.values)):
            raise InputError(f"{series.name} has no times, so --at is a step from 1 to {len(series.values)}")
        return int(at)
    try:
        time = pd.to_datetime(at, format="ISO8601")
    except ValueError:
        raise InputError(f"--at takes a time such as '{series.times[-1]}', not {quoted(at)}") from None
    time = (time.tz_convert(series.options.timezone) if time.tz and series.options.timezone else time).tz_localize(None)
    if not series.times[0] <= time <= series.times[-1]:
        raise InputError(f"--at must lie within the data, from {series.times[0]} to {series.times[-1]}")
    return int(np.flatnonzero(series.times <= time)[-1]) + 1


def silent_sensors(series: Series) -> list[str]:
    """Those without any reading."""
    return [series.sensors[column] for column in np.flatnonzero(np.isnan(np.fmax.reduce(series.values)))]
