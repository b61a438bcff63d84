# mypy: disable-error-code="no-untyped-def, assignment"
"""Finding, loading and storing blocks. A block of rows is a tuple of parts, each (rows, layout.part)."""

from typing import NamedTuple

import triton
import triton.language as tl


class Place(NamedTuple):
    """Where a program works."""

    memory: tl.tuple
    batch: tl.tensor
    slice: tl.tensor
    head: tl.tensor
    problem: tl.tensor  # the three above as one index
    chunk: tl.tensor
    tile: tl.tensor


@triton.jit
def tile_count(count, size: tl.constexpr):
    return (count - 1) // size + 1


@triton.jit
def place_at(memory, extent, batch, slice_, head, chunk, tile):
    problem = (batch * extent.slices + slice_) * extent.heads + head
    return Place(memory, batch.to(tl.int64), slice_.to(tl.int64), head.to(tl.int64), problem.to(tl.int64), chunk, tile)


@triton.jit
def locate(memory, extent, tiles, chunks):
    """Tiles vary fastest, then chunks and heads, so programs that run together read the same memory."""
    program = tl.program_id(0)
    problem = program // tiles // chunks
    slices = problem // extent.heads
    batch, slice_, head = slices // extent.slices, slices % extent.slices, problem % extent.heads
    return place_at(memory, extent, batch, slice_, head, program // tiles % chunks, program % tiles)


@triton.jit
def with_tile(place, tile):
    return Place(place.memory, place.batch, place.slice, place.head, place.problem, place.chunk, tile)


@triton.jit
def origin(x, place):
    """Of a `Rows` or a `Pairs`. Offsets are 64-bit."""
    return place.memory[x.slot] + (place.batch * x.batch + place.slice * x.slice + place.head * x.head)


@triton.jit
def row_starts(x, place, nodes):
    return origin(x, place) + nodes.to(tl.int64) * x.node


@triton.jit
def per_node(slot, place, count, nodes):
    """Pointers into a contiguous (B,S,H,count)."""
    return place.memory[slot] + place.problem * count + nodes


@triton.jit
def _padded_count(x: tl.constexpr, count):
    return tile_count(count, x.tile) * x.tile


@triton.jit
def padded_per_node(x: tl.constexpr, place, count, nodes):
    """Pointers into a `PerNode`."""
    return per_node(x.slot, place, _padded_count(x, count), nodes)


@triton.jit
def store_padding(x: tl.constexpr, place, count, value: tl.constexpr):
    nodes = count + tl.arange(0, x.tile)
    tl.store(padded_per_node(x, place, count, nodes), value, (nodes < _padded_count(x, count)) & (place.tile == 0))


@triton.jit
def _part(x, place, starts, present, part: tl.constexpr):
    """The pointers of one part, and which of them are inside the tensor."""
    columns = part * x.layout.part + tl.arange(0, x.layout.part)
    if x.layout.chunked:
        columns += place.chunk * (x.layout.parts * x.layout.part)
    offsets = columns
    if x.layout.stepped:
        offsets = (columns // x.layout.run).to(tl.int64) * x.step + columns % x.layout.run
    inside = present[:, None]
    if part >= x.layout.full_parts:
        inside &= (columns < x.columns)[None, :]
    return starts[:, None] + offsets[None, :], inside


@triton.jit
def load_from(x, place, starts, present):
    """Zero where padded."""
    block = ()
    for part in tl.static_range(tl.constexpr(x.layout.parts)):
        pointers, inside = _part(x, place, starts, present, part)
        block += (tl.load(pointers, inside, 0.0),)
    return block


@triton.jit
def load_rows(x, place, nodes, present):
    return load_from(x, place, row_starts(x, place, nodes), present)


@triton.jit
def store_at(x, place, starts, present, block):
    for part in tl.static_range(tl.constexpr(x.layout.parts)):
        pointers, inside = _part(x, place, starts, present, part)
        tl.store(pointers, block[part].to(starts.dtype.element_ty), inside)


@triton.jit
def store_rows(x, place, nodes, present, block):
    starts = row_starts(x, place, nodes)
    if not x.layout.chunked:
        starts += place.chunk.to(tl.int64) * x.step
    store_at(x, place, starts, present, block)


@triton.jit
def zero_rows(x, count: tl.constexpr):
    block = ()
    for _ in tl.static_range(tl.constexpr(x.layout.parts)):
        block += (tl.full((count, x.layout.part), 0.0, tl.float32),)
    return block


@triton.jit
def widen(block):
    return [part.to(tl.float32) for part in block]


@triton.jit
def scale_all(block, factor):
    return [part * factor for part in block]


@triton.jit
def scale_rows(block, factors):
    return [part * factors[:, None] for part in block]


@triton.jit
def add_scaled_rows(total, factors, block):
    result = ()
    for part in tl.static_range(len(total)):
        result += (total[part] + factors[:, None] * block[part].to(tl.float32),)
    return result
