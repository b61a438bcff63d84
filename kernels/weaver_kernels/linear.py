"""Unmasked dot and cosine scores as q (k^T v), which is linear in N."""

import torch
from torch import Tensor

from weaver_kernels import ops
from weaver_kernels.backends import requested_backend, route
from weaver_kernels.backends.interface import Need
from weaver_kernels.plain.factored import kronecker_product
from weaver_kernels.plain.scores import unit_vectors, widen


def linear_kronecker_attention(a_t: Tensor, q: Tensor, k: Tensor, v: Tensor, score: str, eps: float) -> Tensor:
    """a_t (B,H,Pq,P), q (B,Nq,H,D), k (B,N,H,D), v (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    if score == "cosine":
        q, k = unit_vectors(widen(q), eps), unit_vectors(widen(k), eps)
    else:
        a_t = a_t * q.shape[-1] ** -0.5
    dtype = torch.float32 if v.dtype == torch.float16 else v.dtype  # a sum over all nodes can overflow float16
    q, k, values = q.to(dtype), k.to(dtype), v.to(dtype)
    if v.device.type == "cpu" and requested_backend() in ("auto", "cpu"):
        backend = route(Need.of("kronecker_attention", "dot", q, values, None))
        if backend != "torch":
            return _on_tiles(a_t, q, k, values, backend).to(v.dtype)
    summary = torch.einsum("bnhc,bjnhd->bjchd", k, values)
    return kronecker_product(a_t, q.transpose(1, 2), summary).to(v.dtype)


def _on_tiles(a_t: Tensor, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Tensor:
    """Both products as dot attention with the D unit vectors, which spares torch's permuted copies of v and d_out."""
    batch, _, heads, depth = q.shape
    basis = torch.eye(depth, dtype=q.dtype, device=q.device).unsqueeze(1).expand(batch, 1, depth, heads, depth)
    summary, _ = ops.attention(basis, k.unsqueeze(1), v.unsqueeze(1), None, None, None, "dot", 1.0, 0.0, backend)
    out, _ = ops.attention(q.unsqueeze(1), basis, summary, a_t, None, None, "dot", 1.0, 0.0, backend)
    return out.squeeze(1)
