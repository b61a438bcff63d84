"""The boundary to the compiled libraries: finding them, and writing the structs of csrc/common/problem.h."""

import ctypes
import struct
from pathlib import Path

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.mask_index import words_for
from weaver_kernels.plain import dropout
from weaver_kernels.plain.scores import SCORES

LIBRARY_FOLDER = Path(__file__).parents[1] / "lib"

_DTYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
_PROBLEM = struct.Struct("=16q4d2q10q4q72q24q")  # sizes, scalars, two buffers, mask, present, 12 tensors, 4 of pairs
_ADDRESSES = struct.Struct(f"={len(Tensors._fields)}Q")


def load_library(name: str) -> ctypes.CDLL | str:
    """The "cpu" or "cuda" library, or the reason why it cannot be had."""
    path = LIBRARY_FOLDER / f"libweaver_{name}.so"
    if not path.exists():
        note = LIBRARY_FOLDER / f"{name}.txt"  # left by the build
        return f"its library was not built ({note.read_text().strip() if note.exists() else 'not installed with pip'})"
    try:
        loaded = ctypes.CDLL(str(path))
    except OSError as error:
        return f"its library does not load ({error})"
    interface_bytes = getattr(loaded, "weaver_interface_bytes", None)
    if interface_bytes is None or interface_bytes() != _PROBLEM.size + _ADDRESSES.size:
        return "its library was built from other sources than its Python code; install the package again"
    return loaded


def problem(call: Call, *, backward: bool) -> bytes:
    """`WeaverProblem`, with null pointers."""
    x = call.layouts
    batch, slices, queries, heads, depth = x.q.shape
    keys = x.k.shape[2]
    steps, width = (1, 0) if x.v is None else (x.v.shape[2], x.v.shape[5])
    out_steps, temporal_depth = (steps, 0) if x.q_t is None else (x.q_t.shape[2], x.q_t.shape[4])
    over_steps = call.op == "kronecker_attention"
    words = (0, 0) if x.mask_bits is None else (words_for(keys), words_for(queries))
    vectors = x.q, x.k, x.v, x.q_t, x.k_t, x.out, x.d_out, x.d_q, x.d_k, x.d_v, x.d_q_t, x.d_k_t
    return _PROBLEM.pack(
        *(2 * (x.v is None) + backward, _DTYPES[x.q.dtype], SCORES.index(call.score)),
        *(batch, slices, heads, queries, keys, steps, out_steps, depth, width, temporal_depth),
        *(call.causal and over_steps, call.causal and not over_steps, dropout.threshold(call.dropout)),
        *(call.logit_scale, call.out_scale, call.eps, 1 / (1 - call.dropout), 0, 0),
        *(-1 if call.edges is None else call.edges, 0, 0, 0, 0, 0, *words, 0, 0),
        *(0, *((0, 0, 0) if x.present is None else x.present.stride())),
        *(field for tensor in vectors for field in (0, *_vector_strides(tensor))),
        *(field for pairs in (x.bias, x.weights, x.d_weights, x.d_bias) for field in (0, *_strides(pairs))),
    )


def addresses(tensors: Tensors) -> bytes:
    """`WeaverAddresses`. The caller keeps the tensors alive."""
    return _ADDRESSES.pack(*[0 if x is None else x.data_ptr() for x in tensors])


def _strides(x: Tensor | None) -> tuple[int, ...]:
    return (0,) * 5 if x is None else x.stride()[:5]


def _vector_strides(x: Tensor | None) -> tuple[int, ...]:
    """Of batch, slice, step, node and head."""
    if x is None or x.dim() == 6:
        return _strides(x)
    batch, slices, node, head, _ = x.stride()
    return batch, slices, 0, node, head
