"""The data set folders of BasicTS: one raw array with its description, or an array for each part of the split."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from weaver.data.arrays import read_numpy, read_raw
from weaver.data.axes import Axes
from weaver.data.columns import stack
from weaver.data.limits import check_size
from weaver.data.options import ReadOptions
from weaver.data.readings import Findings, Readings
from weaver.errors import InputError

_SPLIT_FILES = ("train_data.npy", "val_data.npy", "test_data.npy")


def find_description(path: Path) -> Path | None:
    """The description of the data set that `path` is the folder or the raw array of."""
    folder = path.parent if path.name in ("data.dat", "desc.json") else path
    for description, data in (("desc.json", "data.dat"), ("meta.json", _SPLIT_FILES[0])):
        if (folder / description).is_file() and (folder / data).is_file():
            return folder / description
    return None


def read_basicts(description: Path, options: ReadOptions, findings: Findings) -> Readings:
    facts = json.loads(description.read_bytes())
    shape = facts.get("shape") if isinstance(facts, dict) else None
    if not isinstance(shape, list) or not all(isinstance(size, int) for size in shape):
        raise InputError(f"{description.name} gives no shape")
    if (minutes := facts.get("frequency (minutes)")) and options.start and "step" not in options.asked():
        findings.choices["step"] = f"{minutes}min"
    settings = facts.get("regular_settings")
    if isinstance(settings, dict) and settings.get("NULL_VAL", settings.get("null_val")) == 0 and not options.zeros:
        findings.choices["zeros"] = "missing"
    options = replace(options, measure=options.measure if (options.measure or "").isdecimal() else "0", axes=None)

    if description.name == "meta.json":
        parts = [read_numpy(description.with_name(name), options) for name in _SPLIT_FILES]
        check_size(sum(len(part.values) for part in parts), len(parts[0].sensors))
        return replace(parts[0], values=stack([part.values for part in parts]))
    path, dtype = description.with_name("data.dat"), np.dtype("<f4")
    if path.stat().st_size != math.prod(shape) * dtype.itemsize:
        raise InputError(f"data.dat does not hold the float32 array of the shape {tuple(shape)} that desc.json gives")
    with path.open("rb") as stream:
        readings = read_raw(stream, Axes.of(tuple(shape), dtype, options), dtype)
    return replace(readings, measure=None) if options.measure == "0" else readings  # the others are the calendar
