"""HDF5 files: frames in pandas' fixed format, and plain arrays. Nothing here unpickles, or opens another file."""

import re
from pathlib import Path
from zoneinfo import available_timezones

import h5py
import numpy as np
import pandas as pd

from weaver.data.arrays import choose_array
from weaver.data.axes import Axes
from weaver.data.cells import clean_id
from weaver.data.limits import check_size, row_blocks
from weaver.data.messages import quoted, some
from weaver.data.options import ReadOptions
from weaver.data.readings import Findings, Readings, Stamps
from weaver.errors import InputError

_FILTERS = {305: "lzo", 307: "bzip2", 32001: "blosc", 32004: "lz4", 32015: "zstd", 32026: "blosc2"}


def read_hdf5(path: Path, options: ReadOptions, findings: Findings) -> Readings:
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # follows no link out of the file
        frames = [name.rpartition("/")[0] for name in names if name.rpartition("/")[2] == "block0_values"]
        if not frames:
            return _read_plain(file, names, options)
        if len(frames) > 1 and options.measure not in frames:
            raise InputError(f"holds the frames {some(frames)}; choose one with --measure")
        frame = options.measure if len(frames) > 1 else frames[0]
        readings = _read_frame(file[frame or "/"], options, findings)
        readings.measure = frame if len(frames) > 1 else None
        return readings


def _read_plain(file: h5py.File, names: list[str], options: ReadOptions) -> Readings:
    arrays = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and name[0] != "#"}
    numeric = {
        name: data.shape
        for name, data in arrays.items()
        if data.dtype.kind in "iuf" and _text(data.attrs.get("MATLAB_class")) != "char"
    }
    if not numeric or any("pandas_type" in file[name].attrs for name in names):
        raise InputError("holds no frame in pandas' fixed format; save it with to_hdf(format='fixed') or as Parquet")
    name, options = choose_array(numeric, options)
    data = _checked(arrays[name])
    if "MATLAB_class" in data.attrs:  # MATLAB stores its axes in reverse
        return Axes.of(data.shape[::-1], data.dtype, options, matlab=True).arrange(data[:].T)
    return Axes.of(data.shape, data.dtype, options).arrange(data[:])


def _read_frame(group: h5py.Group, options: ReadOptions, findings: Findings) -> Readings:
    ids, index = _dataset(group, "axis0", 1), _dataset(group, "axis1", 1)
    check_size(len(index), len(ids))
    readings = Readings(np.empty((len(index), len(ids)), np.float32), _ids(ids))
    unread = {sensor: column for column, sensor in enumerate(readings.sensors)}
    for name in (name for name in group if re.fullmatch(r"block\d+_values", name)):
        block, items = _dataset(group, name, 2), _ids(_dataset(group, name.replace("values", "items"), 1))
        if block.shape != (len(index), len(items)) or not unread.keys() >= set(items):
            raise InputError(f"{name} does not fit the frame's ids and times")
        columns = [unread.pop(sensor) for sensor in items]
        for rows in row_blocks(*block.shape):
            readings.values[rows, slice(None) if items == readings.sensors else columns] = block[rows]
    if unread:
        raise InputError(f"has no values for the sensors {some(unread)}")

    if kind := re.fullmatch(r"datetime64(?:\[(\w+)\])?", _text(index.attrs.get("kind", ""))):
        times = pd.DatetimeIndex(index[:].astype(f"datetime64[{kind[1] or 'ns'}]"))
        if times.hasnans:
            raise InputError("some rows have no time")
        if "tz" in index.attrs:  # the times are then UTC; any zone but a plain name is a pickle
            times = times.tz_localize("UTC")
            if (zone := _text(index.attrs["tz"])) in available_timezones() and not options.timezone:
                findings.choices["timezone"] = zone
        readings.stamps = Stamps.of(times)
    elif _text(index.attrs.get("index_class")) == "period":  # its frequency is a pickle
        raise InputError("its index is a PeriodIndex; convert it with to_timestamp() before saving")
    elif index.dtype.kind == "S":
        raise InputError("its index is text; convert it with pandas.to_datetime before saving")
    return readings


def _dataset(group: h5py.Group, name: str, dimensions: int) -> h5py.Dataset:
    data = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(data, h5py.Dataset):
        raise InputError(f"the frame's {quoted(name)} is absent, or is stored in another file")
    if data.ndim != dimensions or data.dtype.kind not in ("iufS" if dimensions == 1 else "iuf"):
        raise InputError(f"the frame's {quoted(name)} is not a plain array (pickled objects are never loaded)")
    check_size(len(data), data.dtype.itemsize)
    return _checked(data)


def _checked(data: h5py.Dataset) -> h5py.Dataset:
    if data.external or data.is_virtual:
        raise InputError(f"{quoted(data.name)} is stored in another file")
    pipeline = data.id.get_create_plist()
    for code in (pipeline.get_filter(at)[0] for at in range(pipeline.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"is compressed with {_FILTERS.get(code, f'filter {code}')}, which h5py cannot unpack; "
                "save it again with to_hdf(complib='zlib'), or as Parquet"
            )
    return data


def _ids(data: h5py.Dataset) -> tuple[str, ...]:
    return tuple(clean_id(_text(item)) for item in data[:])


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
