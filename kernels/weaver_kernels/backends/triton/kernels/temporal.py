# mypy: disable-error-code="no-untyped-def"
"""u = temporal @ v and its gradients, on a block of (steps, plan.own) whose columns run over nodes and head width."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks


@triton.jit
def _own_columns(extent, v, plan: tl.constexpr):
    """The program's place, the programs for each head, and its columns: their node, lane and existence."""
    node_count, _ = blocks.counts(extent)
    tiles = ((node_count.to(tl.int64) * v.layout.run - 1) // plan.own + 1).to(tl.int32)
    place = blocks.locate(extent, tiles, 1)
    columns = place.tile.to(tl.int64) * plan.own + tl.arange(0, plan.own)
    nodes = columns // v.layout.run
    return place, tiles, (nodes, columns % v.layout.run, nodes < node_count)


@triton.jit
def _block(x, place, columns, steps: tl.constexpr, plan: tl.constexpr):
    """Pointers (plan.other, plan.own), and which of them are inside the tensor."""
    nodes, lanes, present = columns
    rows = tl.arange(0, plan.other)
    offsets = rows.to(tl.int64) * (x.step // 16) * x.layout.unit
    pointers = (blocks.row_starts(x, place, nodes) + lanes)[None, :] + offsets[:, None]
    return pointers, (rows < steps)[:, None] & present[None, :]


@triton.jit
def _factor(start, index, out_steps: tl.constexpr, steps: tl.constexpr, plan: tl.constexpr):
    """As `_block`, for one of many contiguous matrices (out_steps, steps)."""
    lanes = tl.arange(0, plan.other)
    pointers = start + index * (out_steps * steps) + (lanes[:, None] * steps + lanes[None, :])
    return pointers, (lanes < out_steps)[:, None] & (lanes < steps)[None, :]


@triton.jit
def mix(extent, temporal, v, u, out_steps: tl.constexpr, steps: tl.constexpr, plan: tl.constexpr):
    place, _tiles, columns = _own_columns(extent, v, plan)
    pointers, inside = _block(v, place, columns, steps, plan)
    values = tl.load(pointers, inside, 0.0)
    pointers, inside = _factor(temporal, place.problem, out_steps, steps, plan)
    mixed = blocks.product(tl.load(pointers, inside, 0.0).to(values.dtype), values, None, plan)
    pointers, inside = _block(u, place, columns, out_steps, plan)
    tl.store(pointers, mixed.to(values.dtype), inside)


@triton.jit
def differentiate_mix(
    extent, temporal, v, d_u, d_v, partials, out_steps: tl.constexpr, steps: tl.constexpr, plan: tl.constexpr
):
    """partials (B,H,programs,Pq,P) takes each program's share of the temporal factor's gradient."""
    place, tiles, columns = _own_columns(extent, v, plan)
    pointers, inside = _block(d_u, place, columns, out_steps, plan)
    upstream = tl.load(pointers, inside, 0.0)
    pointers, inside = _block(v, place, columns, steps, plan)
    values = tl.load(pointers, inside, 0.0)
    pointers, inside = _factor(temporal, place.problem, out_steps, steps, plan)
    d_values = blocks.product(tl.trans(tl.load(pointers, inside, 0.0).to(values.dtype)), upstream, None, plan)
    pointers, inside = _block(d_v, place, columns, steps, plan)
    tl.store(pointers, d_values.to(values.dtype), inside)
    pointers, inside = _factor(partials, place.problem * tiles + place.tile, out_steps, steps, plan)
    tl.store(pointers, blocks.product(upstream, tl.trans(values), None, plan), inside)
