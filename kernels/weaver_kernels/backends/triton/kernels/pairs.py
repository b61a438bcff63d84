# mypy: disable-error-code="no-untyped-def, assignment"
"""The two families' ways to visit the pairs of a tile of rows.

Tiled: every row of the other side in turn, under an optional bit mask.
Gathered: the tile's edges, which lie end to end in the index. A step loads the far ends of the next few edges and
allows each for the one row that it belongs to. So a hub takes a step for every `plan.other` edges, and uneven rows
waste nothing.
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels.blocks import counts

# These are views whose alignment changes with N.
MASK_ARGUMENTS = ("mask_offsets", "mask_entries")


@triton.jit
def begin(extent, place, nodes, present, offsets, entries, plan: tl.constexpr):
    """How many visits there are, and what `step` needs to make them."""
    own_count, count = counts(extent)
    tl.assume(count > 0)  # a loop that might not run makes ptxas wait after each of Hopper's matrix instructions
    if plan.pairs == "edges":
        first = tl.load(offsets + place.tile * plan.own)
        count = tl.load(offsets + tl.minimum((place.tile + 1) * plan.own, own_count)) - first
        starts, ends = tl.load(offsets + nodes, present, 0), tl.load(offsets + nodes + 1, present, 0)
        cursor = (entries + first, starts - first, ends - first)
    elif plan.pairs == "bits":
        cursor = (entries + nodes.to(tl.int64) * ((count + 31) // 32), present)
    else:
        cursor = (present,)
    return count, cursor


@triton.jit
def step(cursor, done, count, plan: tl.constexpr):
    """The next nodes of the other side, which of them exist, and which pairs (own, other) are allowed."""
    lanes = tl.arange(0, plan.other)
    visits = done + lanes
    present = visits < count
    if plan.pairs == "edges":
        entries, starts, ends = cursor
        nodes = tl.load(entries + tl.minimum(visits, count - 1))  # repeating the last edge spares the rows a mask
        present = tl.full((plan.other,), True, tl.int1)
        allowed = (visits[None, :] >= starts[:, None]) & (visits[None, :] < ends[:, None])
    elif plan.pairs == "bits":
        rows, own_present = cursor
        nodes = visits
        words = tl.load(rows + done // 32, own_present, 0)[:, None]
        for word in tl.static_range(1, tl.constexpr(plan.other // 32)):
            further = tl.load(rows + done // 32 + word, own_present & (done + 32 * word < count), 0)
            words = tl.where((lanes // 32 == word)[None, :], further[:, None], words)
        allowed = (words & (1 << (visits % 32))[None, :]) != 0
    else:
        nodes = visits
        allowed = present[None, :]
    return nodes, present, allowed
