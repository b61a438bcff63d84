# mypy: disable-error-code="no-untyped-def, assignment"
"""Matrix products of blocks, summed in float32."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, planes


@triton.jit
def _round_to_tf32(x):
    """To eleven digits, which float16 has too."""
    return ((x.to(tl.int32, bitcast=True) + 4096) & -8192).to(tl.float32, bitcast=True)


@triton.jit
def _three_tf32_products(a, b, swapped: tl.constexpr):
    """Unlike Triton's own "tf32x3", b @ a with `swapped` gives the same bits as a @ b, which the passes rely on."""
    a_high, b_high = _round_to_tf32(a), _round_to_tf32(b)
    if swapped:
        small = tl.dot(a - a_high, b_high, tl.dot(a_high, b - b_high, input_precision="tf32"), input_precision="tf32")
    else:
        small = tl.dot(a_high, b - b_high, tl.dot(a - a_high, b_high, input_precision="tf32"), input_precision="tf32")
    return tl.dot(a_high, b_high, small, input_precision="tf32")


@triton.jit
def product(a, b, total, precision: tl.constexpr, swapped: tl.constexpr = False):
    """total + a @ b. `total` may be None."""
    if precision == "ieee" or precision == "tf32x3":
        result = tl.dot(a, b, input_precision="ieee") if precision == "ieee" else _three_tf32_products(a, b, swapped)
        if total is not None:  # Summed block by block, for accuracy. A plain addition would be folded into one chain.
            result = tl.fma(result, 1.0, total)
    else:
        result = tl.dot(a, b, total, input_precision="tf32")
    return result


@triton.jit
def inner_products(a, b, plan: tl.constexpr):
    """a @ b^T for two blocks."""
    total = product(a[0], tl.trans(b[0]), None, tl.constexpr(plan.precision), plan.by_key)
    for part in tl.static_range(1, len(a)):
        total = product(a[part], tl.trans(b[part]), total, tl.constexpr(plan.precision), plan.by_key)
    return total


@triton.jit
def accumulate(total, weights, block, precision: tl.constexpr):
    """total + weights @ block, with the weights rounded to the block's type."""
    rounded = weights.to(block[0].dtype)
    result = ()
    for part in tl.static_range(len(total)):
        result += (product(rounded, block[part], total[part], precision),)
    return result


@triton.jit
def accumulate_derivatives(total, weights, block, plan: tl.constexpr):
    """`accumulate` for weights that range from 1/eps down to 1/|q|^2, more than float16 spans.

    float16 blocks are therefore multiplied as TF32, which has the same digits and the range of float32. With
    `plan.exact_weights`, what rounding took from the weights is multiplied too.
    """
    if plan.precision == "float16":
        factors = blocks.widen(block)
        rounded = tl.where(weights == weights, _round_to_tf32(weights), weights)  # rounding would carry a NaN to zero
    else:
        factors = block
        rounded = weights.to(block[0].dtype)
    total = accumulate(total, rounded, factors, tl.constexpr(plan.precision))
    if plan.exact_weights and block[0].dtype != tl.float32:
        total = accumulate(total, weights - rounded.to(tl.float32), factors, tl.constexpr(plan.precision))
    return total


@triton.jit
def load(x, place, count, nodes, present):
    """A block of x's rows or, if they are planes, those. Only the functions below need to know which."""
    return (
        blocks.load_rows(x, place, nodes, present) if x.scales is None else planes.load(x, place, count, nodes, present)
    )


@triton.jit
def as_block(x, loaded):
    return loaded if x.scales is None else planes.join(loaded)


@triton.jit
def dots(x, own, other, plan: tl.constexpr):
    """own @ other^T, both loaded from tensors like x."""
    return inner_products(own, other, plan) if x.scales is None else planes.inner_products(own, other, plan.by_key)


@triton.jit
def add_weighted(x, total, weights, loaded, plan: tl.constexpr, derivatives: tl.constexpr = False):
    """total + weights @ loaded."""
    if x.scales is not None:
        result = planes.accumulate(total, weights, loaded)
    elif derivatives:
        result = accumulate_derivatives(total, weights, loaded, plan)
    else:
        result = accumulate(total, weights, loaded, tl.constexpr(plan.precision))
    return result
