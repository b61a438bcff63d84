"""Memory layouts at the kernels' boundary: how results are allocated, and how a call is described to a backend."""

from typing import NamedTuple

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Tensors
from weaver_kernels.checks import Operand
from weaver_kernels.request import Inputs, Options, Wanted

ALIGNMENT = 16  # bytes; GPU kernels load vectors of that size


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def unit_stride(x: Operand) -> Operand:
    """Kernels take any strides but the last."""
    return x if x is None or x.stride(-1) == 1 or x.shape[-1] == 1 else x.contiguous()


def layout_of(x: Tensor | None) -> Layout | None:
    return None if x is None else Layout(x.shape, x.stride(), x.dtype)


def laid_out(x: Tensor, layout: Layout, aligned: bool) -> Tensor:
    """x itself, or else a copy in that layout."""
    if x.stride() == layout.strides and x.shape == layout.shape and not (aligned and x.data_ptr() % ALIGNMENT):
        return x
    copy = x.new_empty_strided(layout.shape, layout.strides)
    stored = stored_part(copy)
    copy[stored].copy_(x.expand(layout.shape)[stored])
    return copy


def stored_part(x: Tensor) -> tuple[slice, ...]:
    """The index that leaves out what axes of stride 0 repeat."""
    return tuple(slice(None if stride else 1) for stride in x.stride())


def allocate(layouts: list[Layout | None], device: torch.device) -> list[Tensor | None]:
    return [
        None if x is None else torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device=device) for x in layouts
    ]


def result_layouts(inputs: Inputs, options: Options) -> list[Layout | None]:
    """Of `Results`."""
    q, k, v, mask = inputs.q, inputs.k, inputs.v, inputs.mask
    if v is None:
        return [_dense((*q.shape[:-1], k.shape[-2]), q.dtype), None, None]
    queries, heads, _ = q.shape[-3:]
    outer = v.shape[:-3] if inputs.q_t is None else inputs.q_t.shape[:2]
    pairs = (heads, queries, k.shape[-3]) if mask is None else (mask.num_edges, heads)
    return [
        _ordered_like(v, (*outer, queries, heads, v.shape[-1])),
        _dense((*inputs.batch, heads, queries), torch.float32) if options.score == "softmax" else None,
        _dense((*inputs.batch, *pairs), torch.float32) if options.return_weights else None,
    ]


def gradient_layouts(inputs: Inputs, wanted: Wanted) -> list[Layout | None]:
    """Of `Gradients`."""
    wanted, bias = wanted.fitted_to(inputs), inputs.bias
    operands = inputs.q if wanted.q else None, inputs.k if wanted.k else None, inputs.v, inputs.q_t, inputs.k_t
    d_bias = _dense(bias.shape, bias.dtype) if bias is not None and wanted.bias else None
    return [*(None if x is None else _ordered_like(x, x.shape) for x in operands), d_bias]


def for_backends(op: str, batch: tuple[int, ...], layouts: dict[str, Layout | None]) -> Tensors:
    """Meta tensors in the shapes of `Tensors`, from the layouts of its fields in their callers' shapes."""
    # A role's axes after the batch, as numbers from the end of the caller's shape. None adds an axis.
    vectors: tuple[int | None, ...] = (-2, None, -1) if op == "tanimoto_scores" else (-3, -2, -1)
    values = (-4 if op == "kronecker_attention" else None, *vectors)
    pairs = (-3, -2, -1) if layouts["mask_index"] is None else (-1, None, -2)
    roles = dict.fromkeys(("q", "k", "q_t", "k_t"), vectors) | {"v": values, "out": values}
    roles |= {"bias": pairs, "weights": pairs, "present": (-1,), "log_sum_exp": (-2, -1)}

    def described(name: str, x: Layout) -> Tensor:
        inner = roles.get(name.removeprefix("d_"))
        if inner is None:
            return torch.empty(x.shape, dtype=x.dtype, device="meta")
        first = -len(batch) - sum(axis is not None for axis in inner)
        axes = (*range(first, first + len(batch)), *[None] * (2 - len(batch)), *inner)
        sizes = [1 if axis is None or -axis > len(x.shape) else x.shape[axis] for axis in axes]
        strides = [0 if axis is None or size == 1 else x.strides[axis] for axis, size in zip(axes, sizes, strict=True)]
        if name == "present":
            sizes[: len(batch)] = batch
        return torch.empty_strided(sizes, strides, dtype=x.dtype, device="meta")

    return Tensors(**{name: described(name, x) for name, x in layouts.items() if x is not None})


def _dense(shape: tuple[int, ...], dtype: torch.dtype, order: list[int] | None = None) -> Layout:
    """`order` lists the axes from the outermost in memory."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride = stride * shape[axis]
    return Layout(shape, tuple(strides), dtype)


def _ordered_like(x: Tensor, shape: tuple[int, ...]) -> Layout:
    """Dense, with its axes in memory in x's order and the last one innermost.

    Attention over a transposed view then returns one, and transposing that back costs no copy.
    """
    if x.is_contiguous():
        return _dense(shape, x.dtype)
    # Only the axes whose strides say something move. An insertion sort, since strides may be symbolic.
    strides = x.stride()
    movable = [axis for axis in range(x.dim() - 1) if x.shape[axis] != 1 and strides[axis] != 0]
    ranked: list[int] = []
    for axis in movable:
        ranked.insert(sum(1 for other in ranked if strides[other] >= strides[axis]), axis)
    moved = dict(zip(movable, ranked, strict=True))
    return _dense(shape, x.dtype, [moved.get(axis, axis) for axis in range(x.dim())])
