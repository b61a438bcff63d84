"""Loads pickles of plain containers and numeric arrays. No NumPy constructor is ever handed to the pickle."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from weaver.data.messages import quoted
from weaver.errors import InputError

MAX_PICKLE_BYTES = 1 << 30


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSU":
            raise InputError("the pickle holds an array of objects, which is never loaded")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if fortran else "C").array


def _from_buffer(data: bytes | str, dtype: _Dtype, shape: tuple[int, ...], order: Any, *_: object) -> _Array:
    result = _Array()
    raw = _encode(data) if isinstance(data, str) else data  # Python 2 wrote bytes as str
    result.array = np.frombuffer(raw, dtype.dtype).reshape(shape, order=order)
    return result


def _encode(text: str, *_: object) -> bytes:
    return text.encode("latin1")


def _scalar(dtype: _Dtype, data: bytes | str) -> object:
    return _from_buffer(data, dtype, (), "C").array.item()


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in: Any = _STAND_INS.get((module.replace("._core", ".core"), name))
        if stand_in is None:
            raise InputError(
                f"the pickle asks for {quoted(f'{module}.{name}')}; only lists, dicts and arrays are loaded"
            )
        return lambda *arguments: stand_in(*arguments)  # a fresh function, which the pickle is free to alter


def _with_own_line_ends(data: bytes) -> bytes:
    """Undoes a conversion to CR LF, as git makes on Windows. Up to protocol 3, an array's pickle has bare LFs."""
    converted = data.count(b"\r\n") == data.count(b"\n") and not data.startswith((b"\x80\x04", b"\x80\x05"))
    return data.replace(b"\r\n", b"\n") if converted else data


def load_plain_pickle(path: Path) -> list[Any]:
    """The items of a pickled list or tuple, or else the one pickled object."""
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise InputError(f"too large: a pickle may have {MAX_PICKLE_BYTES:,} bytes")
    try:
        loaded = _Unpickler(io.BytesIO(_with_own_line_ends(path.read_bytes())), encoding="latin1").load()
        items = loaded if isinstance(loaded, list | tuple) else [loaded]
        return [item.array if isinstance(item, _Array) else item for item in items]
    except (InputError, OSError):
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"is not a readable pickle ({type(error).__name__})") from None
