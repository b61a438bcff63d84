# mypy: disable-error-code="no-untyped-def, assignment"
"""The ways to visit the pairs of a tile of rows.

Tiled and short: every row of the other side in turn, under an optional bit mask.
Gathered: the tile's edges, which lie end to end in the index. A step loads the far ends of the next few edges and
allows each for the one row that it belongs to. So a hub takes a step for every `plan.other` edges, and uneven rows
waste nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks
from weaver_kernels.backends.triton.kernels.arguments import given


class Tile(NamedTuple):
    """A program's own nodes."""

    nodes: tl.tensor
    exists: tl.tensor
    present: tl.tensor  # it exists, and is no absent key


class Visit(NamedTuple):
    """One step's nodes of the other side."""

    nodes: tl.tensor
    exists: tl.tensor
    present: tl.tensor  # its row may be loaded
    allowed: tl.tensor  # (own, other)
    columns: tl.tensor  # gathered: where each edge stands in a `Pairs`


@triton.jit
def present_keys(place, present, keys, exists):
    if given(present):
        exists &= tl.load(blocks.row_starts(present, place, keys), exists, 0) != 0
    return exists


@triton.jit
def own_tile(place, extent, pairing, plan: tl.constexpr):
    nodes = place.tile * plan.own + tl.arange(0, plan.own)
    exists = nodes < (extent.keys if plan.by_key else extent.queries)
    return Tile(nodes, exists, present_keys(place, pairing.present, nodes, exists) if plan.by_key else exists)


@triton.jit
def begin(place, extent, own, tile, plan: tl.constexpr, every_pair: tl.constexpr):
    """The range of visits, and what `step` needs to make them. Unless `every_pair`, causal ones skip what they can."""
    own_count = extent.keys if plan.by_key else extent.queries
    first, end = tl.full((), 0, tl.int32), extent.queries if plan.by_key else extent.keys
    if plan.pairs == "edges":
        offsets = place.memory[own.offsets]
        edge = tl.load(offsets + place.tile * plan.own)
        end = tl.load(offsets + tl.minimum((place.tile + 1) * plan.own, own_count)) - edge
        starts, ends = tl.load(offsets + tile.nodes, tile.exists, 0), tl.load(offsets + tile.nodes + 1, tile.exists, 0)
        cursor = (edge, starts - edge, ends - edge)
    else:
        cursor = (tile.nodes.to(tl.int64) * blocks.tile_count(end, 32),)
        if plan.causal and not every_pair:
            if plan.by_key:
                first = tl.minimum(place.tile * plan.own, end - 1) // plan.other * plan.other
            else:
                end = tl.minimum((place.tile + 1) * plan.own, end)
        tl.assume(end > first)  # a loop that might not run makes ptxas wait after each of Hopper's matrix instructions
    return first, end, cursor


@triton.jit
def step(place, own, pairing, tile, cursor, done, end, plan: tl.constexpr):
    lanes = tl.arange(0, plan.other)
    nodes = done + lanes
    exists, columns = nodes < end, nodes
    present, allowed = exists, exists[None, :]
    if plan.pairs == "edges":
        edge, starts, ends = cursor
        allowed = (nodes[None, :] >= starts[:, None]) & (nodes[None, :] < ends[:, None])
        columns = edge + tl.minimum(nodes, end - 1)  # repeating the last edge spares the rows a mask
        nodes = tl.load(place.memory[own.entries] + columns)
        present = tl.full((plan.other,), True, tl.int1)
        if own.positions is not None:
            columns = tl.load(place.memory[own.positions] + columns)
    elif plan.pairs == "bits":
        rows = place.memory[own.entries] + cursor[0] + done // 32
        words = tl.load(rows, tile.exists, 0)[:, None]
        for word in tl.static_range(1, tl.constexpr(plan.other // 32)):
            further = tl.load(rows + word, tile.exists & (done + 32 * word < end), 0)
            words = tl.where((lanes // 32 == word)[None, :], further[:, None], words)
        allowed = (words & (1 << (nodes % 32))[None, :]) != 0

    if given(pairing.present):
        if plan.by_key:
            allowed &= tile.present[:, None]
        else:
            present = present_keys(place, pairing.present, nodes, present)
            allowed &= present[None, :]
    if plan.causal:
        allowed &= tile.nodes[:, None] <= nodes[None, :] if plan.by_key else nodes[None, :] <= tile.nodes[:, None]
    return Visit(nodes, exists, present, allowed, columns)


@triton.jit
def restrict(x, visit, pairing, plan: tl.constexpr):
    """Signed scores or their gradients, with zeros where not allowed. Mere padding, a row of zeros, scores 0 anyway."""
    if plan.pairs != "all" or plan.causal or given(pairing.present):
        x = tl.where(visit.allowed, x, 0.0)
    return x


@triton.jit
def pointers(x, place, tile, visit, plan: tl.constexpr):
    """Into a `Pairs`, and which of them are inside it: (own, other), or (1, other) for edges."""
    start = blocks.origin(x, place)
    if plan.pairs == "edges":
        found, inside = start + visit.columns.to(tl.int64)[None, :] * x.key, visit.exists[None, :]
    else:
        own_stride, other_stride = x.key if plan.by_key else x.query, x.query if plan.by_key else x.key
        found = start + tile.nodes.to(tl.int64)[:, None] * own_stride + visit.nodes.to(tl.int64)[None, :] * other_stride
        inside = tile.exists[:, None] & visit.exists[None, :]
    return found, inside


@triton.jit
def load(x, place, tile, visit, plan: tl.constexpr):
    """Zero if there is no such tensor."""
    if not given(x):
        values = 0.0
    else:
        found, inside = pointers(x, place, tile, visit, plan)
        values = tl.load(found, inside, 0.0).to(tl.float32)
    return values


@triton.jit
def for_storing(values, visit, plan: tl.constexpr):
    """(own, other) in the shape of `pointers`, with zeros where not allowed."""
    values = tl.where(visit.allowed, values, 0.0)
    return tl.sum(values, 0)[None, :] if plan.pairs == "edges" else values
