"""NumPy files and pandas' HDF5 layout. Nothing here unpickles, and sizes are checked before anything is loaded."""

import math
import re
import zipfile
from pathlib import Path
from typing import IO
from zoneinfo import available_timezones

import h5py
import numpy as np
import pandas as pd

from weaver.data.cells import clean_id
from weaver.data.limits import check_size, row_blocks
from weaver.data.messages import quoted, some
from weaver.data.readings import Readings, Stamps
from weaver.data.series import numbered
from weaver.errors import InputError

MAX_CHANNELS = 64


def read_numpy(path: Path, measure: str | None) -> Readings:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            return _read_npy(stream, measure)
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if "data" not in names and len(names) != 1:
            raise InputError(f"holds the arrays {some(names) or '(none)'}; save the series under the key 'data'")
        with archive.open(f"{'data' if 'data' in names else names[0]}.npy") as member:
            return _read_npy(member, measure)


def read_array(array: np.ndarray, measure: str | None) -> Readings:
    steps, sensors, channels = _check_array(array.shape, array.dtype)
    channel = _channel(channels, measure)
    return _unlabelled(array.reshape(steps, sensors, channels)[..., channel].astype(np.float32), channel, channels)


def _read_npy(stream: IO[bytes], measure: str | None) -> Readings:
    """Reads a block of rows at a time, so that float64 and the other channels never fill the memory."""
    old = np.lib.format.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        stream
    )
    steps, sensors, channels = _check_array(shape, dtype)
    channel = _channel(channels, measure)

    def take(*shape: int) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if len(data := stream.read(size)) < size:
            raise InputError("the file is cut short")
        return np.frombuffer(data, dtype).reshape(shape)

    values = np.empty((steps, sensors), np.float32)
    if fortran:
        stream.seek(channel * steps * sensors * dtype.itemsize, 1)
        for block in row_blocks(sensors, steps):
            values[:, block] = take(block.stop - block.start, steps).T
    else:
        for block in row_blocks(steps, sensors * channels):
            values[block] = take(block.stop - block.start, sensors, channels)[..., channel]
    return _unlabelled(values, channel, channels)


def _check_array(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, int, int]:
    if dtype.kind not in "biuf":
        raise InputError(f"holds {dtype} values, not numbers (pickled objects are never loaded)")
    steps, sensors, channels = (*shape, 1, 1, 1)[:3]
    if not 1 <= len(shape) <= 3 or not 1 <= channels <= MAX_CHANNELS:
        raise InputError(f"has the shape {shape}; expected (steps, sensors) or (steps, sensors, channels)")
    check_size(steps, sensors)
    return steps, sensors, channels


def _channel(channels: int, measure: str | None) -> int:
    if channels == 1 and not (measure or "").isdecimal():  # a name can only be a label for the one channel
        return 0
    if measure is None or not measure.isdecimal() or int(measure) >= channels:
        raise InputError(f"has {channels} channel(s); choose one by number with --measure, from 0 to {channels - 1}")
    return int(measure)


def _unlabelled(values: np.ndarray, channel: int, channels: int) -> Readings:
    return Readings(values, numbered(values.shape[1]), measure=f"channel {channel}" if channels > 1 else None)


def read_hdf5(path: Path, measure: str | None) -> Readings:
    """Reads a frame in pandas' fixed format: ids in `axis0`, times in `axis1`, and one block per dtype."""
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # follows no link out of the file
        frames = [name.rpartition("/")[0] for name in names if name.rpartition("/")[2] == "block0_values"]
        if not frames:
            raise InputError(
                "holds no frame in pandas' fixed format; save it with to_hdf(format='fixed') or as Parquet"
            )
        if len(frames) > 1 and measure not in frames:
            raise InputError(f"holds the frames {some(frames)}; choose one with --measure")
        frame = measure if len(frames) > 1 else frames[0]
        readings = _read_frame(file[frame or "/"])
        readings.measure = frame if len(frames) > 1 else None
        return readings


def _read_frame(group: h5py.Group) -> Readings:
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
            if (zone := _text(index.attrs["tz"])) in available_timezones():
                readings.decided["timezone"] = zone
        readings.stamps = Stamps.of(times)
    elif index.dtype.kind == "S":
        raise InputError("its index is text; convert it with pandas.to_datetime before saving")
    return readings


def _dataset(group: h5py.Group, name: str, dimensions: int) -> h5py.Dataset:
    data = group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(data, h5py.Dataset) or data.external or data.is_virtual:
        raise InputError(f"the frame's {quoted(name)} is absent, or is stored in another file")
    if data.ndim != dimensions or data.dtype.kind not in ("iufS" if dimensions == 1 else "iuf"):
        raise InputError(f"the frame's {quoted(name)} is not a plain array (pickled objects are never loaded)")
    check_size(len(data), data.dtype.itemsize)
    return data


def _ids(data: h5py.Dataset) -> tuple[str, ...]:
    return tuple(clean_id(_text(item)) for item in data[:])


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
