"""The score rules as dense matrices, in at least float32. This file is their specification."""

import torch
from torch import Tensor

from weaver_kernels.mask import SpatialMask

SCORES = ("tanimoto", "softmax", "dot", "cosine")  # numbered in this order in csrc/common/problem.h


def widen(x: Tensor) -> Tensor:
    """16-bit floats as float32; wider ones as they are."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def squared_norms(x: Tensor) -> Tensor:
    return x.square().sum(-1, keepdim=True)


def unit_vectors(x: Tensor, eps: float) -> Tensor:
    return x * (squared_norms(x) + eps).rsqrt()


def tanimoto(q: Tensor, k: Tensor, eps: float) -> Tensor:
    """(...,M,D), (...,N,D) -> (...,M,N)."""
    q, k = widen(q), widen(k)
    dots = q @ k.mT
    return dots / ((squared_norms(q) + eps) + squared_norms(k).mT - dots)


def softmax_weights(q: Tensor, k: Tensor, scale: float, mask: SpatialMask | None) -> Tensor:
    """(...,M,D), (...,N,D) -> (...,M,N); a row with no allowed key is zero."""
    logits = (widen(q) * scale) @ widen(k).mT
    if mask is None:
        return logits.softmax(-1)
    allowed = mask.to_dense()
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1) * allowed


def factor_scores(
    q: Tensor, k: Tensor, score: str = "tanimoto", eps: float = 1e-6, mask: SpatialMask | None = None
) -> Tensor:
    """One factor of Kronecker attention, written out: (B,M,H,D), (B,N,H,D) -> (B,H,M,N)."""
    q, k = q.transpose(-3, -2), k.transpose(-3, -2)
    scale = q.shape[-1] ** -0.5
    if score == "softmax":
        return softmax_weights(q, k, scale, mask)
    if score == "tanimoto":
        scores = tanimoto(q, k, eps)
    elif score == "cosine":
        scores = unit_vectors(widen(q), eps) @ unit_vectors(widen(k), eps).mT
    elif score == "dot":
        scores = (widen(q) * scale) @ widen(k).mT
    else:
        raise ValueError(f"score must be one of {SCORES}, not {score!r}")
    return scores if mask is None else scores * mask.to_dense()
