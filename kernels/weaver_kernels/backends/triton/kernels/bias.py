# mypy: disable-error-code="no-untyped-def"
"""The bias's gradient, summed as `arguments.Sharing` describes."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, pairs


@triton.jit
def own_items(extent, sharing, tiles):
    """The program takes every `groups`-th of the items that share its bias. Returns its first, and their span."""
    group = tl.program_id(0) // tiles % sharing.groups
    return group, -group + sharing.batches * sharing.slices * sharing.heads * extent.chunks


@triton.jit
def locate_item(memory, extent, sharing, tiles, item):
    """On each axis, one of the two indices that are added is zero."""
    heads, slices = extent.heads // sharing.heads, extent.slices // sharing.slices
    own, shared = tl.program_id(0) // tiles // sharing.groups, item // extent.chunks
    batch = own // heads // slices + shared // sharing.heads // sharing.slices
    slice_ = own // heads % slices + shared // sharing.heads % sharing.slices
    head = own % heads + shared % sharing.heads
    return blocks.place_at(memory, extent, batch, slice_, head, item % extent.chunks, tl.program_id(0) % tiles)


@triton.jit
def add_gradient(gradient, place, d_bias, sharing, item, tile, visit, plan: tl.constexpr):
    pointers, inside = pairs.pointers(d_bias, place, tile, visit, plan)
    pointers += (item % sharing.groups).to(tl.int64) * d_bias.share
    so_far = tl.load(pointers, inside & (item >= sharing.groups), 0.0)
    tl.store(pointers, so_far + pairs.for_storing(gradient, visit, plan), inside)


@triton.jit
def sum_shares(memory, extent, shares, d_bias, groups, plan: tl.constexpr):
    """`extent` is the bias's own. A program sums `plan.own` pairs, `plan.other` contiguous shares at a time."""
    count = extent.queries.to(tl.int64) * extent.keys
    place = blocks.locate(memory, extent, blocks.tile_count(count, plan.own).to(tl.int32), 1)
    spots = place.tile.to(tl.int64) * plan.own + tl.arange(0, plan.own)
    starts = blocks.origin(shares, place) + spots
    total = tl.full((plan.other, plan.own), 0.0, tl.float32)
    for done in tl.range(0, groups, plan.other, num_stages=3):
        taken = done + tl.arange(0, plan.other)
        inside = (taken < groups)[:, None] & (spots < count)[None, :]
        total += tl.load(starts[None, :] + taken.to(tl.int64)[:, None] * shares.share, inside, 0.0)
    targets = blocks.origin(d_bias, place) + spots // extent.keys * d_bias.query + spots % extent.keys * d_bias.key
    tl.store(targets, tl.sum(total, 0), spots < count)
