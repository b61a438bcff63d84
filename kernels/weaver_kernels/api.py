"""The public operators. B batch, P steps, N nodes, H heads, D head width; heads are second to last everywhere."""

import contextlib
import math

import torch
from torch import Tensor

from weaver_kernels import checks, ops
from weaver_kernels.backends import PLAIN_BACKENDS, requested_backend, route
from weaver_kernels.backends.interface import Need
from weaver_kernels.linear import linear_kronecker_attention
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain import factored, reference
from weaver_kernels.plain.scores import SCORES, factor_scores, tanimoto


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

    Returns:
        (B,Pq,Nq,H,Dv).
    """
    q_t, k_t, q_s, k_s, v = checks.operands(q_t=q_t, k_t=k_t, q_s=q_s, k_s=k_s, v=v)
    checks.shapes(
        v=(v, ("B", "P", "N", "H", "Dv")),
        q_t=(q_t, ("B", "Pq", "H", "Dt")),
        k_t=(k_t, ("B", "P", "H", "Dt")),
        q_s=(q_s, ("B", "Nq", "H", "Ds")),
        k_s=(k_s, ("B", "N", "H", "Ds")),
    )
    checks.head_widths(q_t=q_t, q_s=q_s, v=v)
    checks.mask_fits(mask, q_s, k_s)
    scale, eps = checks.number("scale", scale), checks.epsilon(eps)
    if score not in SCORES:
        raise ValueError(f"score must be one of {SCORES}, not {score!r}")

    if mask is None and score in ("dot", "cosine") and requested_backend() != "reference":
        with _without_autocast(v):
            a_t = scale * factor_scores(q_t, k_t, score, eps)
            return linear_kronecker_attention(a_t, q_s, k_s, v, score, eps)

    need = Need.of("kronecker_attention", score, q_s, v, mask)
    backend = route(need._replace(depth=q_t.shape[-1]) if q_t.shape[-1] > need.depth else need)
    if score == "tanimoto" and backend not in PLAIN_BACKENDS:
        return ops.kronecker_tanimoto(q_t, k_t, q_s, k_s, v, *ops.mask_tensors(mask), scale, eps, backend)[0]
    with _without_autocast(v):
        a_t = scale * factor_scores(q_t, k_t, score, eps)
        if backend in PLAIN_BACKENDS:
            return _kronecker_product(a_t, factor_scores(q_s, k_s, score, eps, mask), v, backend)
    q, k, v = q_s.unsqueeze(1), k_s.unsqueeze(1), v.unsqueeze(1)
    out, _ = ops.attention(q, k, v, a_t, *ops.mask_tensors(mask), score, q_s.shape[-1] ** -0.5, eps, backend)
    return out.squeeze(1)


def kronecker_matmul(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    """(a_t ⊗ a_s) v, per batch and head: (B|1,H|1,Pq,P), (B|1,H|1,Nq,N), (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    a_t, a_s, v = checks.operands(a_t=a_t, a_s=a_s, v=v)
    checks.shapes(v=(v, ("B", "P", "N", "H", "Dv")))
    checks.factor("a_t", a_t, v, v_axis=1)
    checks.factor("a_s", a_s, v, v_axis=2)
    return _kronecker_product(a_t, a_s, v, requested_backend())


def tanimoto_scores(q: Tensor, k: Tensor, *, eps: float = 1e-6) -> Tensor:
    """q.k / (|q|^2 + |k|^2 - q.k + eps), in [-1/3, 1]: (...,M,D), (...,N,D) -> (...,M,N). Batch axes broadcast."""
    q, k = checks.operands(q=q, k=k)
    if min(q.dim(), k.dim()) >= 2 and q.shape[:-2] != k.shape[:-2]:
        try:
            batch = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2])
        except RuntimeError:
            raise ValueError(f"the batch axes of q {tuple(q.shape)} and k {tuple(k.shape)} do not broadcast") from None
        q, k = q.expand(*batch, -1, -1), k.expand(*batch, -1, -1)
    checks.shapes(q=(q, ("...", "M", "D")), k=(k, ("...", "N", "D")))
    checks.head_widths(q=q)
    eps = checks.epsilon(eps)

    backend = route(Need.of("tanimoto_scores", "tanimoto", q, q, None))
    if backend in PLAIN_BACKENDS:
        with _without_autocast(q):
            return tanimoto(q, k, eps).to(q.dtype)
    scores = ops.scores(_two_batch_axes(q, 2), _two_batch_axes(k, 2), eps, backend)
    return scores if q.dim() == 4 else scores.view(*q.shape[:-1], k.shape[-2])


def masked_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None = None, *, scale: float | None = None
) -> Tensor:
    """softmax(scale * q.k) over each node's allowed neighbours, applied to v. A node with none gives zeros.

    Args:
        q, k: (...,N,H,D). Without a mask, q may have another length.
        v: (...,N,H,Dv).
        mask: the allowed pairs; None allows all.
        scale: multiplies the logits; D**-0.5 by default.

    Returns:
        (...,N,H,Dv).
    """
    q, k, v = checks.operands(q=q, k=k, v=v)
    checks.shapes(q=(q, ("...", "Nq", "H", "D")), k=(k, ("...", "N", "H", "D")), v=(v, ("...", "N", "H", "Dv")))
    checks.head_widths(q=q, v=v)
    checks.mask_fits(mask, q, k)
    scale = q.shape[-1] ** -0.5 if scale is None else checks.number("scale", scale)

    backend = route(Need.of("masked_attention", "softmax", q, v, mask))
    if backend in PLAIN_BACKENDS:
        with _without_autocast(v):
            return reference.masked_attention(q, k, v, mask, scale)
    shape = (*q.shape[:-1], v.shape[-1])
    q, k, v = (_two_batch_axes(x, 3) for x in (q, k, v))
    out, _ = ops.attention(q, k, v.unsqueeze(2), None, *ops.mask_tensors(mask), "softmax", scale, 0.0, backend)
    return out.reshape(shape)


def _kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor, backend: str) -> Tensor:
    return (reference if backend == "reference" else factored).kronecker_product(a_t, a_s, v)


def _two_batch_axes(x: Tensor, inner_axes: int) -> Tensor:
    """Kernels take two batch strides, so up to two batch axes never cost a copy."""
    batch = x.shape[:-inner_axes]
    if len(batch) == 2:
        return x
    return x.reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *x.shape[-inner_axes:])


def _without_autocast(x: Tensor) -> contextlib.AbstractContextManager:
    """The operands are cast already; the scores must stay in float32."""
    device_type = x.device.type
    return torch.autocast(device_type, enabled=False) if checks.autocasting(device_type) else contextlib.nullcontext()
