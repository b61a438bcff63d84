# mypy: disable-error-code="no-untyped-def"
"""The score rules and their derivatives, as in csrc/common/score_rules.h.

A Tanimoto or cosine score is a symmetric function of dot = q.k and of one term per vector. So on either side,
dL/dx = sum over the other side's y of (d_dots * y + pulls * pull_factor(x's term) * x).
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.drivers import interpreted
from weaver_kernels.backends.triton.kernels import blocks
from weaver_kernels.backends.triton.kernels.arguments import given

LOWEST = tl.constexpr(-3.4028234663852886e38)  # a peak that is finite, so that a row with no pair gives no inf - inf
_COMPILED = tl.constexpr(not interpreted())
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _reciprocal(x):
    if _COMPILED:  # one instruction, within one unit in the last place; a division takes several
        result = tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        result = 1.0 / x
    return result


@triton.jit
def norm_terms(block, eps, plan: tl.constexpr):
    """Each row's term."""
    wide = blocks.widen(block)
    squares = wide[0] * wide[0]
    for part in tl.static_range(1, len(block)):
        squares += wide[part] * wide[part]
    norms = tl.sum(squares, 1)
    return tl.rsqrt(norms + eps) if plan.score == "cosine" else norms + 0.5 * eps


@triton.jit
def normed_scores(dots, own_terms, other_terms, plan: tl.constexpr):
    """The Tanimoto or cosine scores, and the factors that made them out of the dots."""
    if plan.score == "tanimoto":
        factors = _reciprocal(own_terms[:, None] + other_terms[None, :] - dots)
    else:
        factors = own_terms[:, None] * other_terms[None, :]
    return dots * factors, factors


@triton.jit
def normed_derivatives(d_scores, scores, factors, plan: tl.constexpr):
    """d_dots and pulls."""
    d_dots = d_scores * factors
    if plan.score == "tanimoto":
        pulls = d_dots * scores
        d_dots += pulls
    else:
        pulls = d_scores * scores
    return d_dots, pulls


@triton.jit
def add_pulls(d_rows, summed_pulls, terms, rows, plan: tl.constexpr):
    """The part of a gradient that comes through the norms."""
    return blocks.add_scaled_rows(d_rows, summed_pulls * (-2.0 if plan.score == "tanimoto" else -terms * terms), rows)


@triton.jit
def logits(dots, bias, allowed, pairing):
    """In base 2, as is the log-sum-exp; but with a bias in base e, since a bias may be too large to scale."""
    scale = pairing.logit_scale
    found = tl.fma(dots, scale, bias) if given(pairing.bias) else dots * (scale * _LOG2_E)
    return tl.where(allowed, found, float("-inf"))


@triton.jit
def exp(x, pairing):
    return tl.exp2(x * _LOG2_E if given(pairing.bias) else x)


@triton.jit
def log(x, pairing):
    return tl.log(x) if given(pairing.bias) else tl.log2(x)


@triton.jit
def nonzero(mass):
    """A divisor for rows that may have no allowed pair."""
    return tl.where(mass == 0, 1.0, mass)


@triton.jit
def tile_softmax(logits, pairing):
    """Of rows that lie whole in one tile."""
    scores = exp(logits - tl.maximum(tl.max(logits, 1), LOWEST)[:, None], pairing)
    return scores * (1.0 / nonzero(tl.sum(scores, 1)))[:, None]


@triton.jit
def tile_softmax_derivatives(d_scores, scores):
    return scores * (d_scores - tl.sum(scores * d_scores, 1)[:, None])
