"""Memory layouts at the kernels' boundary."""

import torch
from torch import Tensor


def unit_stride(x: Tensor) -> Tensor:
    """Kernels take any strides but the last."""
    return x if x.stride(-1) == 1 or x.shape[-1] == 1 else x.contiguous()


def empty_ordered_like(x: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """A dense tensor whose axes lie in memory in x's order, the last one innermost.

    Attention over a transposed view then returns one, and transposing that back costs no copy.
    """
    shape = x.shape if shape is None else shape
    strides = x.stride()
    if x.is_contiguous():
        return x.new_empty(shape)
    # Only the axes whose strides say something move. An insertion sort, since strides may be symbolic.
    movable = [axis for axis in range(x.dim() - 1) if x.shape[axis] != 1 and strides[axis] != 0]
    ranked: list[int] = []
    for axis in movable:
        ranked.insert(sum(1 for other in ranked if strides[other] >= strides[axis]), axis)
    moved = dict(zip(movable, ranked, strict=True))
    order = [moved.get(axis, axis) for axis in range(x.dim())]
    return torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)
