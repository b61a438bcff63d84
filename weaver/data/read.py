"""One entry point for every source of readings."""

import os
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from weaver.data.grid import count_times, day_stamps, regularise
from weaver.data.limits import row_blocks
from weaver.data.messages import printable, quoted, reading
from weaver.data.missing import blank, judge_codes, judge_zeros, parse_codes
from weaver.data.options import ReadOptions
from weaver.data.presets import PRESETS, Preset, fetch, find_preset
from weaver.data.readings import Findings, Readings
from weaver.data.resample import resample
from weaver.data.series import Series
from weaver.data.sources import read_source
from weaver.errors import InputError

Source = str | os.PathLike[str] | pd.DataFrame | np.ndarray


def read_series(source: Source, options: ReadOptions | None = None) -> Series:
    """Reads a file, a folder of files, a preset by name, a DataFrame or an array. Raises `InputError`."""
    options = options or ReadOptions()
    _check(options)
    if isinstance(source, pd.DataFrame | np.ndarray):
        name, data = f"the {type(source).__name__}", source
    else:
        name, data, options = _locate(os.fspath(source), options)  # type: ignore[assignment]
    preset = find_preset(options.preset) if options.preset else None
    if preset and options.resample:
        raise InputError("a preset keeps its published step; to resample it, read a table of it with times")
    settings = preset.apply(options) if preset else options
    with reading(name), np.errstate(over="ignore"):  # what overflows float32 is refused as infinite
        readings = read_source(data, settings, findings := Findings())
        series = _assemble(readings, settings.settling(findings.choices), findings, printable(name))
        return _as_preset(series, preset, options) if preset else series


def _check(options: ReadOptions) -> None:
    try:
        ZoneInfo(options.timezone or "UTC")
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--timezone {quoted(options.timezone)} is unknown; give a name such as America/Chicago"
        ) from None
    try:
        " ".encode(options.encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"--encoding {quoted(options.encoding)} is unknown; give a name such as cp1252") from None
    if options.resample and not options.step:
        raise InputError("--resample needs the new step, such as --step 1h")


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


def _assemble(readings: Readings, options: ReadOptions, findings: Findings, name: str) -> Series:
    values, times, step = _on_grid(readings, options, findings)
    _refuse_infinite(values, readings.sensors, times)
    codes = options.missing_codes or judge_codes(values)
    if found := blank(values, parse_codes(codes)):
        findings.notes.append(f"taken to mean missing: {', '.join(f'{code:g}' for code in found)}")
    zeros, reason = (options.zeros, "as set by --zeros, the run or the file") if options.zeros else judge_zeros(values)
    if zeros == "missing":
        blank(values, [0])
    series = Series(
        values,
        readings.sensors,
        times,
        step,
        zeros=zeros,
        zeros_reason=reason,
        measure=readings.measure,
        notes=tuple(dict.fromkeys(findings.notes)),
        name=name,
        options=options.settling(findings.choices | {"zeros": zeros, "missing_codes": codes}),
    )
    if options.resample and options.step and times is not None:
        series = resample(series, options.step, options.resample)
    if np.isnan(np.fmax.reduce(series.values, axis=None)):
        raise InputError("every reading is missing")
    return series


def _on_grid(
    readings: Readings, options: ReadOptions, findings: Findings
) -> tuple[np.ndarray, pd.DatetimeIndex | None, pd.Timedelta | None]:
    own = replace(options, step=None) if options.resample else options  # --step is then that of the result
    if readings.stamps is not None and options.start and not options.preset:
        findings.notes.append("--start is not used, because the data has its own times")
    elif readings.slots and options.start:
        readings.stamps = day_stamps(len(readings.values), readings.slots, own)
    if readings.stamps is not None:
        return regularise(readings, own, findings)
    if "resample" in options.asked():
        raise InputError("has no times, so it cannot be resampled")
    if not options.start and "step" not in options.asked():
        return readings.values, None, None
    findings.choices["clock"] = options.clock or "local"
    return readings.values, *count_times(len(readings.values), options)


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
