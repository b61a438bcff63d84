"""One entry point for every source of readings."""

import os
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from weaver.data.arrays import read_array, read_hdf5, read_numpy
from weaver.data.grid import count_times, regularise
from weaver.data.layout import read_tables
from weaver.data.limits import row_blocks
from weaver.data.messages import printable, quoted, reading
from weaver.data.missing import Zeros, blank, find_sentinel, judge_zeros
from weaver.data.options import ReadOptions
from weaver.data.presets import PRESETS, Preset, fetch, find_preset
from weaver.data.readings import Readings
from weaver.data.series import Series
from weaver.errors import InputError

Source = str | os.PathLike[str] | pd.DataFrame | np.ndarray


def read_series(source: Source, options: ReadOptions | None = None) -> Series:
    """Reads a file, a folder of files, a preset by name, a DataFrame or an array. Raises `InputError`."""
    options = options or ReadOptions()
    _check_zone(options.timezone)
    if isinstance(source, pd.DataFrame | np.ndarray):
        name, data = f"the {type(source).__name__}", source
    else:
        name, data, options = _locate(os.fspath(source), options)  # type: ignore[assignment]
    preset = find_preset(options.preset) if options.preset else None
    settings = preset.apply(options) if preset else options
    with reading(name), np.errstate(over="ignore"):  # what overflows float32 is refused as infinite
        readings = _read(data, settings, preset)
        settings = ReadOptions.from_dict(readings.decided).overridden_by(settings)
        series = _assemble(readings, settings, printable(name))
        return _as_preset(series, preset, options) if preset else series


def _check_zone(zone: str | None) -> None:
    try:
        if zone is not None:
            ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"--timezone {quoted(zone)} is unknown; give a name such as America/Chicago") from None


def _locate(source: str, options: ReadOptions) -> tuple[str, Path, ReadOptions]:
    path = Path(source).expanduser()
    if source.lower() in PRESETS and not path.is_file():  # a folder of this name is most likely a run
        if (options.preset or source).lower() != source.lower():
            raise InputError(f"{source} cannot be read with --preset {printable(options.preset)}")
        return source, fetch(find_preset(source).series_file), replace(options, preset=source.lower())
    if not source or not os.path.exists(path):  # noqa: PTH110 (unlike Path.exists, this never raises)
        raise InputError(f"{printable(source)}: no such file or folder, nor a preset ({', '.join(PRESETS)})")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{printable(source)}: the file is empty")
    return source, path, options


def _read(data: Path | pd.DataFrame | np.ndarray, options: ReadOptions, preset: Preset | None) -> Readings:
    suffix = data.suffix.lower() if isinstance(data, Path) else ""
    channel = options.measure or ("0" if preset else None)
    if isinstance(data, np.ndarray):
        return read_array(data, channel)
    if isinstance(data, Path) and suffix in (".npz", ".npy"):
        return read_numpy(data, channel)
    if isinstance(data, Path) and suffix in (".h5", ".hdf5", ".hdf"):
        return read_hdf5(data, options.measure)
    return read_tables(data, options)


def _assemble(readings: Readings, options: ReadOptions, name: str) -> Series:
    values, times, step = readings.values, None, None
    if readings.stamps is not None:
        values, times, step = regularise(readings, options)
        if options.start and not options.preset:
            readings.notes.append("--start is not used, because the data has its own times")
    elif options.start or options.step:
        times, step = count_times(len(values), options)
    _refuse_infinite(values, readings.sensors, times)

    if (sentinel := find_sentinel(values)) is not None:
        blank(values, sentinel)
        readings.notes.append(f"{sentinel}, the only negative value, is taken to mean missing")
    zeros: Zeros = "missing" if options.zeros == "missing" else "real"
    reason = "as set by --zeros or the run"
    if options.zeros is None:
        zeros, reason = judge_zeros(values)
    if zeros == "missing":
        blank(values, 0)
    if np.isnan(np.fmax.reduce(values, axis=None)):
        raise InputError("every reading is missing")
    return Series(
        values,
        readings.sensors,
        times,
        step,
        zeros=zeros,
        zeros_reason=reason,
        measure=readings.measure,
        notes=tuple(readings.notes),
        name=name,
        options=replace(options, zeros=zeros),
    )


def _refuse_infinite(values: np.ndarray, sensors: tuple[str, ...], times: pd.DatetimeIndex | None) -> None:
    for rows in row_blocks(*values.shape):
        if (infinite := np.isinf(values[rows])).any():
            row, column = np.argwhere(infinite)[0] + (rows.start, 0)
            raise InputError(
                f"sensor {quoted(sensors[column])} is infinite, or too large for float32, at "
                f"{f'step {row + 1}' if times is None else times[row]}; leave missing readings empty or NaN"
            )


def _as_preset(series: Series, preset: Preset, asked: ReadOptions) -> Series:
    if series.values.shape != preset.shape:
        raise InputError(
            "has {:,} steps x {:,} sensors, but the preset {} has {:,} x {:,}; leave out --preset".format(
                *series.values.shape, asked.preset, *preset.shape
            )
        )
    options, measure = series.options, series.measure
    if measure == "channel 0":
        options = replace(options, measure="0")  # for later files, which are read without the preset
    measure = preset.measure if measure in (None, "channel 0") else measure
    return replace(series, ratios=preset.ratios, zeros_reason="as in every preset", measure=measure, options=options)
