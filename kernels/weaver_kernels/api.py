"""The public operators. B batch, P steps, N nodes, H heads, D head width; heads are second to last everywhere."""

from typing import Literal, overload

from torch import Tensor

from weaver_kernels import checks
from weaver_kernels.backends import requested_backend
from weaver_kernels.dispatch import attend
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain.attention import kronecker_product
from weaver_kernels.request import Inputs, Options


def kronecker_attention(
    q_t: Tensor,
    k_t: Tensor,
    q_s: Tensor,
    k_s: Tensor,
    v: Tensor,
    *,
    score: str = "tanimoto",
    scale: float = 1.0,
    eps: float = 1e-6,
    mask: SpatialMask | None = None,
    bias: Tensor | None = None,
    present: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """Attention over (step, node) pairs whose matrix is, per batch and head, score(q_t, k_t) ⊗ score(q_s, k_s).

    Args:
        q_t, k_t: (B,Pq,H,Dt) and (B,P,H,Dt), for the temporal factor.
        q_s, k_s: (B,Nq,H,Ds) and (B,N,H,Ds), for the spatial factor.
        v: (B,P,N,H,Dv).
        score: "tanimoto", "softmax", "dot" or "cosine".
        scale: multiplies the output.
        eps: keeps the Tanimoto and cosine denominators positive.
        mask: the spatial edges to keep; softmax normalises over them.
        bias: added to the spatial logits under softmax, and otherwise to the spatial scores. (B,E,H) in the order of
            `mask.to_edge_index()`, or (B,H,Nq,N) without a mask; it broadcasts.
        present: bool (B,N). An absent node's key and value add nothing, even if they are NaN.
        causal: step i attends only to steps j <= i.

    Returns:
        (B,Pq,Nq,H,Dv).
    """
    inputs = Inputs(q_s, k_s, v, q_t, k_t, bias, present, None, *checks.mask_tensors(mask))
    options = Options("kronecker_attention", requested_backend(), score, eps, out_scale=scale, causal=causal)
    return attend(inputs, options, mask)[0]


@overload
def masked_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None = ..., *, scale: float | None = ...,
    bias: Tensor | None = ..., present: Tensor | None = ..., causal: bool = ..., dropout: float = ...,
    return_weights: Literal[False] = ...,
) -> Tensor: ...  # fmt: skip


@overload
def masked_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None = ..., *, scale: float | None = ...,
    bias: Tensor | None = ..., present: Tensor | None = ..., causal: bool = ..., dropout: float = ...,
    return_weights: Literal[True],
) -> tuple[Tensor, Tensor]: ...  # fmt: skip


def masked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: SpatialMask | None = None,
    *,
    scale: float | None = None,
    bias: Tensor | None = None,
    present: Tensor | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """softmax(scale * q.k + bias) over each query's allowed keys, applied to v. A query with none gives zeros.

    Args:
        q, k: (...,M,H,D) and (...,N,H,D).
        v: (...,N,H,Dv).
        mask: the allowed pairs; None allows all.
        scale: multiplies the logits; D**-0.5 by default.
        bias: (...,E,H) in the order of `mask.to_edge_index()`, or (...,H,M,N) without a mask; it broadcasts.
            -inf removes a pair.
        present: bool (...,N), which broadcasts. An absent key and its value add nothing, even if they are NaN.
        causal: position i attends only to positions j <= i.
        dropout: the share of weights to drop. As in `scaled_dot_product_attention`, it applies whenever it is given.
        return_weights: also return each pair's weight after dropout, shaped like a bias that does not broadcast.

    Returns:
        (...,M,H,Dv), and the weights if they were asked for.
    """
    inputs = Inputs(q, k, v, None, None, bias, present, None, *checks.mask_tensors(mask))
    options = Options(
        "masked_attention", requested_backend(), "softmax", 0.0, scale, 1.0, causal, dropout, return_weights
    )
    out, weights = attend(inputs, options, mask)
    return out if weights is None else (out, weights.to(out.dtype))


def tanimoto_scores(q: Tensor, k: Tensor, *, eps: float = 1e-6) -> Tensor:
    """q.k / (|q|^2 + |k|^2 - q.k + eps), in [-1/3, 1]: (...,M,D), (...,N,D) -> (...,M,N). Batch axes broadcast."""
    return attend(Inputs(q, k), Options("tanimoto_scores", requested_backend(), "tanimoto", eps), None)[0]


def kronecker_matmul(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    """(a_t ⊗ a_s) v, per batch and head: (B|1,H|1,Pq,P), (B|1,H|1,Nq,N), (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    a_t, a_s, v = (checks.autocast(x) for x in (a_t, a_s, v))
    checks.kronecker_factors(a_t, a_s, v)
    return kronecker_product(a_t, a_s, v, dense=requested_backend() == "reference")
