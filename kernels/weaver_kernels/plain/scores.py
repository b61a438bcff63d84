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


def factor_scores(
    q: Tensor,
    k: Tensor,
    score: str = "tanimoto",
    eps: float = 1e-6,
    mask: SpatialMask | None = None,
    *,
    bias: Tensor | None = None,
    present: Tensor | None = None,
    causal: bool = False,
    logit_scale: float | None = None,
) -> Tensor:
    """One factor of attention, written out: (...,M,H,D), (...,N,H,D) -> (...,H,M,N). Pairs left out score 0."""
    allowed = None if mask is None else mask.to_dense().to(q.device)
    if causal:
        allowed = _both(allowed, torch.ones(q.shape[-3], k.shape[-3], dtype=torch.bool, device=q.device).tril())
    if present is not None:
        allowed, k = _both(allowed, present[..., None, None, :]), k.where(present[..., None, None], 0)

    q, k = widen(q.transpose(-3, -2)), widen(k.transpose(-3, -2))
    if score == "tanimoto":
        scores = tanimoto(q, k, eps)
    elif score == "cosine":
        scores = unit_vectors(q, eps) @ unit_vectors(k, eps).mT
    elif score in SCORES:
        scores = (q * (q.shape[-1] ** -0.5 if logit_scale is None else logit_scale)) @ k.mT
    else:
        raise ValueError(f"score must be one of {SCORES}, not {score!r}")

    if bias is not None:
        bias = (bias if mask is None else _from_edges(bias, mask)).to(scores.dtype)
        scores = scores + bias
        if score == "softmax":
            allowed = _both(allowed, bias != -torch.inf)
    if allowed is None:
        return scores.softmax(-1) if score == "softmax" else scores
    if score != "softmax":
        return scores.where(allowed, 0)
    left_out = torch.where(allowed.any(-1, keepdim=True), -torch.inf, 0.0).to(scores.dtype)  # no NaN in an empty row
    return scores.where(allowed, left_out).softmax(-1) * allowed


def at_edges(pairs: Tensor, mask: SpatialMask) -> Tensor:
    """(...,H,M,N) -> (...,E,H)."""
    return pairs.flatten(-2).index_select(-1, _flat_edges(mask).to(pairs.device)).mT


def _from_edges(values: Tensor, mask: SpatialMask) -> Tensor:
    """(...,E,H) -> (...,H,M,N), with zeros elsewhere."""
    values = values.mT
    pairs = values.new_zeros((*values.shape[:-1], mask.num_queries * mask.num_nodes))
    places = _flat_edges(mask).to(values.device).expand(values.shape)
    return pairs.scatter(-1, places, values).unflatten(-1, (mask.num_queries, mask.num_nodes))


def _flat_edges(mask: SpatialMask) -> Tensor:
    keys, queries = mask.to_edge_index().unbind()
    return queries * mask.num_nodes + keys


def _both(allowed: Tensor | None, also: Tensor) -> Tensor:
    return also if allowed is None else allowed & also
