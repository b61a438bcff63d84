"""The registered ops under `torch.vmap`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from weaver_kernels.layout import unit_stride
from weaver_kernels.ops.arguments import Arguments

Op = Callable[..., Sequence[Tensor]]


def run_mapped(op: Op, count: int, row: Sequence[Any], axes: Sequence[int | None]) -> list[Tensor]:
    """`count` calls, whose arguments differ along `axes`. Each result has them on its first axis."""
    stacked = Arguments.of([_stacked(x, axis, count) for x, axis in zip(row, axes, strict=True)])
    inputs = stacked.inputs
    if inputs.seed is not None or Arguments.of(axes).inputs.mask_index is not None:
        return _one_by_one(op, count, stacked)  # a call has one seed and one mask

    batch = inputs.q.shape[1]

    def folded(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x is inputs.mask_index or x is inputs.mask_bits:
            return x[0]
        return unit_stride(x.expand(count, batch, *x.shape[2:]).flatten(0, 1))

    results = [
        x.unflatten(0, (count, batch)) if x.dim() > 1 else x.expand(count, 0) for x in op(*map(folded, stacked.row()))
    ]
    if stacked.upstream is not None and stacked.wanted.bias and inputs.bias is not None:
        results[-1] = results[-1].sum_to_size(inputs.bias.shape)
    return results


def _stacked(x: Any, axis: int | None, count: int) -> Any:
    if not isinstance(x, Tensor):
        return x
    return x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)


def _one_by_one(op: Op, count: int, stacked: Arguments) -> list[Tensor]:
    rows = [[unit_stride(x[item]) if isinstance(x, Tensor) else x for x in stacked.row()] for item in range(count)]
    return [torch.stack(results) for results in zip(*(op(*row) for row in rows), strict=True)]
