import io
import pickle

import h5py
import numpy as np
import pytest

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
