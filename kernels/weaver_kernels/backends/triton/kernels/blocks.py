# mypy: disable-error-code="no-untyped-def, assignment"
"""Finding, loading and multiplying blocks. A block of rows is a tuple of parts, each (rows, layout.part)."""

from typing import NamedTuple

import triton
import triton.language as tl


class Place(NamedTuple):
    """Where a program works."""

    batch: tl.tensor
    slice: tl.tensor
    head: tl.tensor
    problem: tl.tensor  # the three above as one index
    chunk: tl.tensor
    tile: tl.tensor


@triton.jit
def counts(extent):
    return extent.own_count // 16, extent.other_count // 16


@triton.jit
def locate(extent, tiles, chunks: tl.constexpr):
    """Tiles vary fastest, then chunks and heads, so programs that run together read the same memory."""
    program = (extent.first_program // 16) + tl.program_id(0)
    slices, heads = extent.slices // 16, extent.heads // 16
    problem = program // tiles // chunks
    return Place(
        (problem // heads // slices).to(tl.int64),
        (problem // heads % slices).to(tl.int64),
        (problem % heads).to(tl.int64),
        problem.to(tl.int64),
        program // tiles % chunks,
        program % tiles,
    )


@triton.jit
def own_tile(extent, plan: tl.constexpr):
    """The program's place, its nodes, and which of those exist."""
    own_count, _ = counts(extent)
    place = locate(extent, (own_count - 1) // plan.own + 1, plan.chunks)
    nodes = place.tile * plan.own + tl.arange(0, plan.own)
    return place, nodes, nodes < own_count


@triton.jit
def row_starts(x, place, nodes):
    """Offsets are 64-bit. Multiplying by the unit last tells the compiler how they are aligned."""
    origin = place.batch * (x.batch // 16) + place.slice * (x.slice // 16) + place.head * (x.head // 16)
    return x.start + origin * x.layout.unit + nodes.to(tl.int64) * (x.node // 16) * x.layout.unit


@triton.jit
def _part(x, place, starts, present, part: tl.constexpr):
    """The pointers of one part, and which of them are inside the tensor."""
    columns = part * x.layout.part + tl.arange(0, x.layout.part)
    if x.layout.chunks > 1:
        columns += place.chunk * (x.layout.parts * x.layout.part)
    offsets = columns
    if x.layout.run < x.layout.columns:
        offsets = (columns // x.layout.run).to(tl.int64) * (x.step // 16) * x.layout.unit + columns % x.layout.run
    inside = present[:, None]
    if ((x.layout.chunks - 1) * x.layout.parts + part + 1) * x.layout.part > x.layout.columns:
        inside &= (columns < x.layout.columns)[None, :]
    return starts[:, None] + offsets[None, :], inside


@triton.jit
def load_rows(x, place, nodes, present):
    """Zero where padded."""
    starts = row_starts(x, place, nodes)
    block = ()
    for part in tl.static_range(tl.constexpr(x.layout.parts)):
        pointers, inside = _part(x, place, starts, present, part)
        block += (tl.load(pointers, inside, 0.0),)
    return block


@triton.jit
def store_rows(x, place, nodes, present, block):
    """A tensor that is not split into chunks, while the values are, has a step for each chunk's share."""
    starts = row_starts(x, place, nodes)
    if x.layout.chunks == 1:
        starts += place.chunk.to(tl.int64) * (x.step // 16) * x.layout.unit
    for part in tl.static_range(tl.constexpr(x.layout.parts)):
        pointers, inside = _part(x, place, starts, present, part)
        tl.store(pointers, block[part].to(x.start.dtype.element_ty), inside)


@triton.jit
def zero_rows(x, count: tl.constexpr):
    block = ()
    for _ in tl.static_range(tl.constexpr(x.layout.parts)):
        block += (tl.full((count, x.layout.part), 0.0, tl.float32),)
    return block


@triton.jit
def scale_rows(block, factors):
    return [part * factors[:, None] for part in block]


@triton.jit
def add_scaled_rows(total, factors, block):
    result = ()
    for part in tl.static_range(len(total)):
        result += (total[part] + factors[:, None] * block[part].to(tl.float32),)
    return result


@triton.jit
def product(a, b, total, plan: tl.constexpr):
    """total + a @ b, in float32. `total` may be None."""
    if plan.precision != "ieee":
        result = tl.dot(a, b, total, input_precision="tf32")
    elif total is None:
        result = tl.dot(a, b, input_precision="ieee")
    else:
        # Summed block by block, for accuracy. A plain addition would be folded back into one chain.
        result = tl.fma(tl.dot(a, b, input_precision="ieee"), 1.0, total)
    return result


@triton.jit
def inner_products(a, b, plan: tl.constexpr):
    """a @ b^T for two blocks."""
    total = product(a[0], tl.trans(b[0]), None, plan)
    for part in tl.static_range(1, len(a)):
        total = product(a[part], tl.trans(b[part]), total, plan)
    return total


@triton.jit
def accumulate(total, weights, block, plan: tl.constexpr):
    """total + weights @ block, with the weights rounded to the block's type."""
    rounded = weights.to(block[0].dtype)
    result = ()
    for part in tl.static_range(len(total)):
        result += (product(rounded, block[part], total[part], plan),)
    return result


@triton.jit
def _cut_to_float16_digits(x):
    return (x.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)


@triton.jit
def accumulate_derivatives(total, weights, block, plan: tl.constexpr):
    """`accumulate` for weights that range from 1/eps down to 1/|q|^2, more than float16 spans.

    float16 blocks are therefore multiplied as TF32, which has the same digits and the range of float32. With
    `plan.exact_weights`, what rounding took from the weights is multiplied too.
    """
    if plan.precision == "float16":
        factors = [part.to(tl.float32) for part in block]
        rounded = _cut_to_float16_digits(weights + (weights - _cut_to_float16_digits(weights)))  # to nearest
    else:
        factors = block
        rounded = weights.to(block[0].dtype)
    total = accumulate(total, rounded, factors, plan)
    if plan.exact_weights and block[0].dtype != tl.float32:
        total = accumulate(total, weights - rounded.to(tl.float32), factors, plan)
    return total
