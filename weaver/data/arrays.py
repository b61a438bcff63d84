"""NumPy and MATLAB files. Nothing here unpickles, and sizes are checked before anything is loaded."""

import math
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from weaver.data.axes import USUAL, Axes
from weaver.data.limits import row_blocks
from weaver.data.messages import some
from weaver.data.options import ReadOptions
from weaver.data.readings import Readings
from weaver.errors import InputError

_MATLAB_NUMBERS = ("double", "single", "int", "uint")


def choose_array(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions) -> tuple[str, ReadOptions]:
    """Of a file's arrays, the one that --measure names, `data`, or the only table; and the options for reading it."""
    name, _, channel = (options.measure or "").partition(",")
    if name in shapes:
        return name, replace(options, measure=channel or None)
    tables = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1] or list(shapes)
    if "data" not in shapes and len(tables) != 1:
        raise InputError(f"holds the arrays {some(shapes)}; choose one with --measure" if shapes else "holds no array")
    return "data" if "data" in shapes else tables[0], options


def read_numpy(path: Path, options: ReadOptions) -> Readings:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            return _read_npy(stream, options)
    with zipfile.ZipFile(path) as archive:
        shapes = {}
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                shapes[name.removesuffix(".npy")] = _read_header(member)[0]
        name, options = choose_array(shapes, options)
        with archive.open(f"{name}.npy") as member:
            return _read_npy(member, options)


def read_matlab(path: Path, options: ReadOptions) -> Readings:
    """Files up to version 7.2; later ones are HDF5."""
    from scipy.io import matlab

    try:
        shapes = {name: shape for name, shape, kind in matlab.whosmat(path) if kind.startswith(_MATLAB_NUMBERS)}
        name, options = choose_array(shapes, options)
        Axes.of(shapes[name], np.dtype(float), options, matlab=True)
        array = matlab.loadmat(path, variable_names=[name])[name]
    except (matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from None
    return Axes.of(array.shape, array.dtype, options, matlab=True).arrange(array)


def read_raw(stream: IO[bytes], axes: Axes, dtype: np.dtype, *, fortran: bool = False) -> Readings:
    """With the usual axes, reads a block at a time, so that float64 and the other channels never fill the memory."""

    def take(*shape: int) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if len(data := stream.read(size)) < size:
            raise InputError("the file is cut short")
        return np.frombuffer(data, dtype).reshape(shape)

    if axes.names != USUAL[: len(axes.names)]:
        return axes.arrange(take(*axes.shape[::-1]).T if fortran else take(*axes.shape))
    steps, sensors, channels = map(axes.size, USUAL)
    values = np.empty((steps, sensors), np.float32)
    if fortran:
        stream.seek(axes.channel * steps * sensors * dtype.itemsize, 1)
        for block in row_blocks(sensors, steps):
            values[:, block] = take(block.stop - block.start, steps).T
    else:
        for block in row_blocks(steps, sensors * channels):
            values[block] = take(block.stop - block.start, sensors, channels)[..., axes.channel]
    return axes.readings(values)


def _read_npy(stream: IO[bytes], options: ReadOptions) -> Readings:
    shape, fortran, dtype = _read_header(stream)
    return read_raw(stream, Axes.of(shape, dtype, options), dtype, fortran=fortran)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)
