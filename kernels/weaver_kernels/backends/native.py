"""The boundary to the compiled libraries: finding them, and writing `WeaverProblem` of csrc/common/problem.h."""

import ctypes
import struct
from pathlib import Path

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Attention, Gradients, Outputs, Scores
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain.scores import SCORES

LIBRARY_FOLDER = Path(__file__).parents[1] / "lib"

_ATTENTION_FORWARD, _ATTENTION_BACKWARD, _SCORES_FORWARD, _SCORES_BACKWARD = range(4)
_DTYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
_PROBLEM = struct.Struct("=12q2d3Q8Q48Q")  # kinds and sizes, scalars, float32 buffers, the mask, eight tensors
_NO_MASK = (0,) * 8
_NO_TENSOR = (0,) * 6


def load_library(name: str) -> ctypes.CDLL | str:
    """The "cpu" or "cuda" library, or the reason why it cannot be had."""
    path = LIBRARY_FOLDER / f"libweaver_{name}.so"
    if not path.exists():
        note = LIBRARY_FOLDER / f"{name}.txt"  # left by the build
        return f"its library was not built ({note.read_text().strip() if note.exists() else 'not installed with pip'})"
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        return f"its library does not load ({error})"


def attention_problem(
    call: Attention, outputs: Outputs, d_out: Tensor | None = None, grads: Gradients | None = None
) -> bytes:
    """The forward pass or, given gradients, the backward. The caller keeps the tensors alive."""
    q, k, v, temporal, mask, score, logit_scale, eps = call
    batch, slices, steps, keys, heads, width = v.shape
    gradients: tuple[int, ...]
    if d_out is None or grads is None:
        kind, d_temporal, gradients = _ATTENTION_FORWARD, 0, _NO_TENSOR * 4
    else:
        kind, d_temporal = _ATTENTION_BACKWARD, grads.temporal.data_ptr()
        gradients = (*_heads(grads.q), *_heads(grads.k), *_steps(grads.v), *_steps(d_out))
    return _PROBLEM.pack(
        *(kind, _DTYPES[q.dtype], SCORES.index(score), batch, slices, heads, q.shape[2], keys),
        *(steps, steps if temporal is None else temporal.shape[2], q.shape[4], width, logit_scale, eps),
        *(0 if temporal is None else temporal.data_ptr(), d_temporal, outputs.log_sum_exp.data_ptr()),
        *_mask(mask),
        *(*_heads(q), *_heads(k), *_steps(v), *(_steps(outputs.out) if outputs.out.dim() == 6 else _NO_TENSOR)),
        *gradients,
    )


def scores_problem(call: Scores, scores: Tensor, grads: tuple[Tensor, Tensor] | None = None) -> bytes:
    """The forward pass into `scores` or, given (d_q, d_k), the backward pass from the gradient in `scores`."""
    q, k, eps = call
    batch, slices, queries, depth = q.shape
    if grads is None:
        kind, results = _SCORES_FORWARD, _rows(scores) + _NO_TENSOR * 4
    else:
        kind, results = _SCORES_BACKWARD, (*_NO_TENSOR, *_rows(grads[0]), *_rows(grads[1]), *_NO_TENSOR, *_rows(scores))
    return _PROBLEM.pack(
        *(kind, _DTYPES[q.dtype], SCORES.index("tanimoto"), batch, slices, 1, queries, k.shape[2]),
        *(1, 1, depth, 0, 1.0, eps, 0, 0, 0),
        *(*_NO_MASK, *_rows(q), *_rows(k), *_NO_TENSOR, *results),
    )


def _steps(x: Tensor) -> tuple[int, ...]:
    return x.data_ptr(), *x.stride()[:5]


def _heads(x: Tensor) -> tuple[int, ...]:
    batch, slices, node, head, _ = x.stride()
    return x.data_ptr(), batch, slices, 0, node, head


def _rows(x: Tensor) -> tuple[int, ...]:
    batch, slices, node, _ = x.stride()
    return x.data_ptr(), batch, slices, 0, node, 0


def _mask(mask: SpatialMask | None) -> tuple[int, ...]:
    if mask is None:
        return _NO_MASK
    # The addresses of `mask.edges()`, without the cost of making five views.
    edges, start, offsets_bytes = mask.num_edges, mask._index.data_ptr(), 4 * (mask.num_nodes + 1)
    keys = start + 2 * offsets_bytes
    parts = start, start + offsets_bytes, keys, keys + 4 * edges, keys + 8 * edges
    return edges, *parts, mask._bits.numel() // (2 * mask.num_nodes), mask._bits.data_ptr()
