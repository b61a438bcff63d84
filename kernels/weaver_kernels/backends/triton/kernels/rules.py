# mypy: disable-error-code="no-untyped-def"
"""The score rules and their derivatives, as in csrc/common/score_rules.h.

A signed score is a symmetric function of dot = q.k and of one term per vector. With g = dL/dscore, on either side:
dL/dx = sum over the other side's y of g * (d_dot * y + 2 * d_norm * x).
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton import interpreted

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
    squares = block[0].to(tl.float32) * block[0].to(tl.float32)
    for part in tl.static_range(1, len(block)):
        squares += block[part].to(tl.float32) * block[part].to(tl.float32)
    norms = tl.sum(squares, 1)
    return tl.rsqrt(norms + eps) if plan.score == "cosine" else norms + 0.5 * eps


@triton.jit
def normed_score(dots, own_terms, other_terms, plan: tl.constexpr):
    """The Tanimoto or cosine score, and its derivatives by the dot product and by the own row's squared norm."""
    own = own_terms[:, None]
    if plan.score == "tanimoto":
        inverse = _reciprocal(own + other_terms[None, :] - dots)
        scores = dots * inverse
        d_norm = -scores * inverse
        d_dot = inverse - d_norm
    else:
        d_dot = own * other_terms[None, :]
        scores = dots * d_dot
        d_norm = scores * (-0.5 * own * own)
    return scores, d_dot, d_norm


@triton.jit
def logits(dots, allowed, logit_scale):
    """In base 2, as is the log-sum-exp."""
    return tl.where(allowed, dots * (logit_scale * _LOG2_E), float("-inf"))


@triton.jit
def nonzero(mass):
    """A divisor for rows that may have no allowed pair."""
    return tl.where(mass == 0, 1.0, mass)
