import io
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from tests.data.helpers import assert_reads_as
from weaver.data import limits


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def write_frame(path, frame, unit="ns", group="df"):
    """pandas' fixed format, with the first column in a block of its own."""
    with h5py.File(path, "a") as file:
        file[f"{group}/axis0"] = np.array(frame.columns, "S")
        file[f"{group}/axis1"] = frame.index.as_unit(unit).to_numpy().view(np.int64)
        file[f"{group}/axis1"].attrs["kind"] = np.bytes_("datetime64" if unit == "ns" else f"datetime64[{unit}]")
        for number, block in enumerate([frame.iloc[:, 1:], frame.iloc[:, :1]]):
            file[f"{group}/block{number}_items"] = np.array(block.columns, "S")
            file[f"{group}/block{number}_values"] = block.to_numpy()
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f4", "i2"])
def test_channels_are_read_in_blocks(read, refusal, monkeypatch, order, dtype):
    monkeypatch.setattr(limits, "BLOCK_CELLS", 16)
    array = np.arange(1, 121).reshape(10, 4, 3).astype(dtype, order=order)
    for name, content in {
        "a.npy": saved(np.save, array),
        "a.npz": saved(np.savez_compressed, data=array, x=[1]),
    }.items():
        series = read(content, name, measure="2")
        np.testing.assert_array_equal(series.values, array[..., 2])
        assert series.sensors == ("0", "1", "2", "3") and series.times is None
        assert "--measure" in refusal(content, name)
        assert "--measure" in refusal(content, name, measure="3")


def test_bad_arrays(refusal):
    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**4)})
    assert "too large" in refusal(huge.getvalue(), "a.npy")
    assert "never loaded" in refusal(saved(np.save, np.array([{}, {}])), "a.npy")
    assert "cannot be read" in refusal(pickle.dumps([1]), "a.npy")
    assert "cut short" in refusal(saved(np.save, np.ones((9, 9)))[:-8], "a.npy")
    assert "cut short" in refusal(saved(np.savez, np.ones((9, 9)))[:-8], "a.npz")
    assert "'x', 'y'" in refusal(saved(np.savez, x=[1], y=[1]), "a.npz")
    assert "damaged" in refusal(saved(np.save, np.ones(9)).replace(b")", b" "), "a.npy")
    assert "shape" in refusal(np.ones((2, 2, 2, 2)))
    assert "no readings" in refusal(np.ones((0, 2)))


@pytest.mark.parametrize("unit", ["ns", "us", "s"])
def test_hdf5(read, frame, tmp_path, unit):
    assert_reads_as(read(write_frame(tmp_path / "a.h5", frame, unit)), frame)


def test_hdf5_with_two_frames(read, refusal, frame, tmp_path):
    path = write_frame(write_frame(tmp_path / "a.h5", frame, group="speed"), frame + 1, group="flow")
    assert "--measure" in refusal(path)
    assert_reads_as(read(path, measure="flow"), frame + 1)


def test_hdf5_reads_no_other_file_and_no_objects(refusal, frame, tmp_path):
    other = write_frame(tmp_path / "other.h5", frame)
    for number, stand_in in enumerate(
        [h5py.ExternalLink(str(other), "df/axis0"), np.array(["a"], h5py.string_dtype())]
    ):
        path = write_frame(tmp_path / f"{number}.h5", frame)
        with h5py.File(path, "a") as file:
            del file["df/axis0"]
            file["df/axis0"] = stand_in
        assert "'axis0'" in refusal(path)
    assert "cut short" in refusal(other.read_bytes()[:900], "cut.h5")


def test_hdf5_faults_are_named(refusal, frame, tmp_path):
    with h5py.File(path := write_frame(tmp_path / "periods.h5", frame), "a") as file:
        file["df/axis1"].attrs.update(kind=np.bytes_("integer"), index_class=np.bytes_("period"))
    assert "PeriodIndex" in refusal(path)
    with h5py.File(path := write_frame(tmp_path / "blosc.h5", frame), "a") as file:
        del file["df/block0_values"]
        file.create_dataset("df/block0_values", (30, 2), "f8", compression=32001, allow_unknown_filter=True)
    assert "compressed with blosc" in refusal(path)


@pytest.mark.parametrize("axes", ["sensor,day,slot", "slot,sensor,day", "Days, Slots, Nodes"])
@pytest.mark.parametrize("container", ["array", "npy", "fortran", "mat", "mat 7.3", "h5"])
def test_axes_in_any_order(read, refusal, tmp_path, axes, container):
    expected = np.arange(1.0, 289).reshape(72, 4)
    order = {"s": "dtn->ndt", "l": "dtn->tnd", "a": "dtn->dtn"}["s" if axes[1] == "e" else axes[1]]
    array = np.einsum(order, expected.reshape(3, 24, 4))
    source = tmp_path / {"fortran": "a.npy", "mat 7.3": "a.mat"}.get(container, f"a.{container}")
    if container == "array":
        source = array
    elif container == "mat":
        savemat(source, {"tensor": array, "version": 2, "about": "counts"})
    elif source.suffix == ".npy":
        np.save(source, np.array(array, order="F" if container == "fortran" else "C"))
    else:
        with h5py.File(source, "w", userblock_size=512) as file:
            file["tensor"] = array if container == "h5" else array.T
            file["tensor"].attrs.update({} if container == "h5" else {"MATLAB_class": np.bytes_("double")})
    assert "--axes" in refusal(source)
    np.testing.assert_array_equal(read(source, axes=axes).values, expected)
    series = read(source, axes=axes, start="2024-01-01")
    assert list(series.times) == list(pd.date_range("2024-01-01", periods=72, freq="h"))
    np.testing.assert_array_equal(read(expected, **series.options.for_new_data().to_dict()).values, expected)


def test_days_that_leave_out_the_night(read, refusal):
    array = np.full((2, 7), 50)
    assert "give --step" in refusal(array, axes="day,slot", start="2024-01-01T06:00")
    series = read(array, axes="day,slot", start="2024-01-01T06:00", step="1h")
    assert list(series.times[~np.isnan(series.values[:, 0])].hour) == [*range(6, 13)] * 2
    for axes in ("day", "day,day", "step,slot", "sensor,channel", "day,minute"):
        assert "does not fit the shape" in refusal(array, axes=axes)


def test_matlab_variables(read, refusal, tmp_path):
    speed = np.arange(1.0, 21).reshape(2, 10)
    savemat(path := tmp_path / "a.mat", {"speed": speed, "flow": speed.T + 1, "cells": np.array([[{}]])})
    assert "'speed', 'flow'; choose one with --measure" in refusal(path)
    assert "--axes sensor,step" in refusal(path, measure="speed")
    np.testing.assert_array_equal(read(path, measure="speed", axes="sensor,step").values, speed.T)
    np.testing.assert_array_equal(read(path, measure="flow").values, speed.T + 1)
    assert "cut short" in refusal(path.read_bytes()[:200], "cut.mat", axes="sensor,step")
    assert "cannot be read" in refusal("not MATLAB's", "text.mat")
