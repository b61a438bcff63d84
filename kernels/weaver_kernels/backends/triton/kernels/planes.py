# mypy: disable-error-code="no-untyped-def, assignment"
"""float32 products on float16 tensor cores, at float32's accuracy.

A node's row is divided by a power of two, its scale, and stored as two float16 planes whose sum has 22 digits. A
product is then three: low by high, high by low, and high by high. Every node and every row of weights has a scale of
its own, so a large node costs a small one nothing. A value is off by 2^-22 of itself or 2^-39 of its row's largest.
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks


@triton.jit
def scales_for(peaks):
    """Powers of two, and their inverses, which take the peaks to between 2^14 and 2^15."""
    exponents = tl.maximum((peaks.to(tl.int32, bitcast=True) >> 23 & 255) - 14, 1)
    return (exponents << 23).to(tl.float32, bitcast=True), (254 - exponents << 23).to(tl.float32, bitcast=True)


@triton.jit
def split(x):
    high = x.to(tl.float16)
    return high, (x - high.to(tl.float32)).to(tl.float16)


@triton.jit
def load(x, place, count, nodes, present):
    starts = blocks.row_starts(x, place, nodes)
    high = blocks.load_from(x, place, starts, present)
    low = blocks.load_from(x, place, starts + x.layout.low_plane, present)
    return high, low, tl.load(blocks.padded_per_node(x.scales, place, count, nodes))


@triton.jit
def store(x, place, count, nodes, present, block):
    """Of whole rows."""
    sizes = tl.abs(block[0])
    for part in tl.static_range(1, len(block)):
        sizes = tl.maximum(sizes, tl.abs(block[part]))
    scales, inverses = scales_for(tl.max(sizes, 1))
    halves = [split(part) for part in blocks.scale_rows(block, inverses)]
    starts = blocks.row_starts(x, place, nodes)
    blocks.store_at(x, place, starts, present, [half[0] for half in halves])
    blocks.store_at(x, place, starts + x.layout.low_plane, present, [half[1] for half in halves])
    tl.store(blocks.padded_per_node(x.scales, place, count, nodes), scales, present)
    blocks.store_padding(x.scales, place, count, 0.0)


@triton.jit
def join(loaded):
    high, low, scales = loaded
    return blocks.add_scaled_rows(blocks.scale_rows(blocks.widen(high), scales), scales, low)


@triton.jit
def inner_products(a, b, swapped: tl.constexpr):
    """a @ b^T, with the same bits as b @ a^T `swapped`. Tensor cores truncate as they add, so small terms go first."""
    a_high, a_low, a_scales = a
    b_high, b_low, b_scales = b
    total = tl.full((a_scales.shape[0], b_scales.shape[0]), 0.0, tl.float32)
    if swapped:
        total = _add_products(_add_products(total, a_high, b_low), a_low, b_high)
    else:
        total = _add_products(_add_products(total, a_low, b_high), a_high, b_low)
    total = _add_products(total, a_high, b_high)
    return total * b_scales[None, :] * a_scales[:, None] if swapped else total * a_scales[:, None] * b_scales[None, :]


@triton.jit
def _add_products(total, a, b):
    for part in tl.static_range(len(a)):
        total = tl.dot(a[part], tl.trans(b[part]), total)
    return total


@triton.jit
def accumulate(total, weights, values):
    """total + weights @ values. Each step is summed apart and then added, with rounding and under its own scale."""
    values_high, values_low, value_scales = values
    weights *= value_scales[None, :]
    scales, inverses = scales_for(tl.max(tl.abs(weights), 1))
    high, low = split(weights * inverses[:, None])
    result = ()
    for part in tl.static_range(len(total)):
        step = tl.dot(high, values_high[part], tl.dot(high, values_low[part], tl.dot(low, values_high[part])))
        result += (tl.fma(step, scales[:, None], total[part]),)
    return result
