"""Triton's interpreter, made to round as a GPU does.

Left alone, it multiplies with NumPy's BLAS, whose order of summation depends on an element's place in the tile, so a
dot product comes out differently in each pass. It also ignores TF32, rounds sums that tensor cores truncate, and gets
bfloat16 wrong.
"""

import contextlib
import dataclasses
import warnings

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

from weaver_kernels.backends.triton import tiles

_cast = interpreter.InterpreterBuilder.cast_impl
_call = interpreter.InterpretedFunction.__call__
_patch_tensor = interpreter._patch_lang_tensor
_find_dtype = interpreter._get_np_dtype
_called, _known_dtypes = set(), {}


def _widened(operand, precision):
    if operand.dtype.scalar == tl.bfloat16:
        return (operand.data.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    if operand.dtype.scalar == tl.float32 and precision == "TF32":  # tensor cores drop the last 13 bits
        return (operand.data.view(np.int32) & -8192).view(np.float32).astype(np.float64)
    return operand.data.astype(np.float64)


def _truncated(x):
    """float64 to float32, towards zero."""
    return (x.view(np.int64) & -(2**29)).view(np.float64).astype(np.float32)


def _dot(builder, a, b, total, precision, _):
    left, right = _widened(a, precision.name), _widened(b, precision.name)
    result = total.data
    # Without tensor cores each element is one chain of fused multiply-adds. They take 32 bytes of terms at a time.
    plain = precision.name == "IEEE" and a.dtype.scalar == tl.float32
    terms = 1 if plain else 256 // a.dtype.scalar.primitive_bitwidth
    for k in range(0, len(right), terms):
        exact = result + left[:, k : k + terms] @ right[k : k + terms]
        result = exact.astype(np.float32) if plain else _truncated(exact)
    return interpreter.TensorHandle(result, tl.float32)


def _cast_to_nearest(builder, source, target):
    if (source.dtype.scalar, target.scalar) != (tl.float32, tl.bfloat16):
        return _cast(builder, source, target)
    return interpreter.TensorHandle(torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)


def _call_without_patching(function, *args, **kwargs):
    """Every call of a device function patches `triton.language`, which the kernel's launch has already done."""
    if function.fn.__module__.startswith("triton.") and function not in _called:  # these use `triton.language.core`
        _called.add(function)
        return _call(function, *args, **kwargs)
    return function.rewrite()(*args, **kwargs)


def _numpy_dtype(dtype):
    name = dtype.scalar.name
    if name not in _known_dtypes:
        _known_dtypes[name] = _find_dtype(dtype)
    return _known_dtypes[name]


def _patch_tensor_for_any_numpy(tensor, scope):
    """Triton 3.6 takes `int` of an array of one element, which NumPy 2.4 refuses."""
    _patch_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


def _fewer_steps(work, chosen):
    """A step takes the interpreter as long whatever its size. interpreted_cases.py runs the real ones."""
    return chosen._replace(own=32, other=128) if work.family == "gathered" else chosen._replace(own=64, other=64)


@contextlib.contextmanager
def gpu_like_interpreter(real_tiles=False):
    builder = interpreter.interpreter_builder
    with (
        pytest.MonkeyPatch.context() as patch,
        np.errstate(all="ignore"),  # padded rows may overflow, unseen
        warnings.catch_warnings(),
        tiles.override(None if real_tiles else _fewer_steps),
    ):
        warnings.filterwarnings("ignore", "All-NaN slice")  # likewise
        patch.setattr(interpreter.InterpreterBuilder, "create_dot", _dot)
        patch.setattr(interpreter.InterpreterBuilder, "cast_impl", _cast_to_nearest)
        patch.setattr(interpreter, "_patch_lang_tensor", _patch_tensor_for_any_numpy)
        # The rest is for speed. The overflow checks would be computed and then ignored.
        patch.setattr(interpreter, "_get_np_dtype", _numpy_dtype)
        patch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
        patch.setattr(interpreter.InterpretedFunction, "__call__", _call_without_patching)
        yield
