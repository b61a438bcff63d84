"""Launches of u = temporal @ v around the spatial product.

A few steps make a product that is all memory traffic, so one kernel reads v where it lies and writes u as the spatial
kernels like it. Many steps make a real matrix product, which torch does.
"""

from typing import Any

import torch
from torch import Tensor

from weaver_kernels.backends import temporal as products
from weaver_kernels.backends.interface import Attention, Gradients, Outputs
from weaver_kernels.backends.triton import launch, spatial
from weaver_kernels.backends.triton.kernels import temporal as kernels
from weaver_kernels.backends.triton.launch import Plan
from weaver_kernels.backends.triton.tiles import Split, Tiles

_MOST_STEPS = 32
_TILE_BYTES = 8192


def forward(call: Attention, outputs: Outputs) -> None:
    if call.temporal is None or max(call.temporal.shape[2:]) > _MOST_STEPS:
        products.forward_with_temporal(spatial.forward, call, outputs)
    else:
        spatial.forward(_mixed(call, call.temporal), outputs)


def backward(call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None:
    if call.temporal is None or max(call.temporal.shape[2:]) > _MOST_STEPS:
        products.backward_with_temporal(spatial.backward, call, outputs, d_out, grads)
        return
    mixed = _mixed(call, call.temporal)
    d_u = torch.empty_like(mixed.v)
    spatial.backward(mixed, outputs, d_out, grads._replace(v=d_u))
    _, per_slice = _tiling(call.v, call.temporal)
    partials = call.temporal.new_empty((*call.temporal.shape[:2], per_slice, *call.temporal.shape[2:]))
    _start(kernels.differentiate_mix, call, call.temporal, {"v": call.v, "d_u": d_u, "d_v": grads.v}, partials=partials)
    torch.sum(partials, 2, out=grads.temporal)


def _mixed(call: Attention, temporal: Tensor) -> Attention:
    u = spatial.empty_by_node(call.v, temporal.shape[2])
    _start(kernels.mix, call, temporal, {"v": call.v, "u": u})
    return call._replace(v=u, temporal=None)


def _tiling(v: Tensor, temporal: Tensor) -> tuple[Tiles, int]:
    """A program owns a block of one head's N * Dv columns, in every step. Returns the tiles and the blocks per head."""
    steps = 16 if max(temporal.shape[2:]) <= 16 else _MOST_STEPS
    columns = _TILE_BYTES // (steps * v.element_size())
    return Tiles(own=columns, other=steps, warps=4, stages=1), launch.blocks(v.shape[3] * v.shape[5], columns)


def _start(kernel: Any, call: Attention, temporal: Tensor, values: dict[str, Tensor], **arguments: Any) -> None:
    chosen, per_slice = _tiling(call.v, temporal)
    arguments |= {name: launch.rows(x, Split(1, 1, chosen.own), across_steps=False) for name, x in values.items()}
    arguments |= {"temporal": temporal, "out_steps": temporal.shape[2], "steps": temporal.shape[3]}
    plan = launch.constant(Plan, chosen.own, chosen.other, launch.precision(call.v.dtype))
    launch.start(kernel, chosen, call.k, 0, per_slice, plan=plan, **arguments)
