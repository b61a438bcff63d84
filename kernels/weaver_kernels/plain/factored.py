"""Kronecker products applied one factor at a time."""

import torch
from torch import Tensor

from weaver_kernels.plain.scores import unit_vectors, widen


def kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    """a_t (B|1,H|1,Pq,P), a_s (B|1,H|1,Nq,N), v (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    mixed = torch.einsum("bhij,bjnhd->binhd", a_t.to(v.dtype), v)
    return torch.einsum("bhmn,binhd->bimhd", a_s.to(v.dtype), mixed)


def linear_kronecker_attention(a_t: Tensor, q: Tensor, k: Tensor, v: Tensor, score: str, eps: float) -> Tensor:
    """Unmasked dot or cosine scores as q (k^T v), which is linear in N. q (B,Nq,H,D), k (B,N,H,D)."""
    q, k = widen(q), widen(k)
    q, k = (unit_vectors(q, eps), unit_vectors(k, eps)) if score == "cosine" else (q * q.shape[-1] ** -0.5, k)
    dtype = torch.float32 if v.dtype == torch.float16 else v.dtype  # a sum over all nodes can overflow float16
    summary = torch.einsum("bnhc,bjnhd->bjchd", k.to(dtype), v.to(dtype))
    return kronecker_product(a_t, q.transpose(1, 2), summary).to(v.dtype)
