"""Dense definitions, with every matrix written out."""

import torch
from torch import Tensor

from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain.scores import softmax_weights


def kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    """a_t (B|1,H|1,Pq,P), a_s (B|1,H|1,Nq,N), v (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv), through the (Pq*Nq, P*N) matrix."""
    batch, steps, nodes, heads, width = v.shape
    out_steps, out_nodes = a_t.shape[2], a_s.shape[2]
    a_t, a_s = (a.expand(batch, heads, -1, -1).flatten(0, 1).contiguous() for a in (a_t, a_s))
    graphs = torch.vmap(torch.kron)(a_t, a_s).to(v.dtype)
    values = v.permute(0, 3, 1, 2, 4).reshape(batch * heads, steps * nodes, width)
    return (graphs @ values).view(batch, heads, out_steps, out_nodes, width).permute(0, 2, 3, 1, 4)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None, scale: float) -> Tensor:
    """q (...,M,H,D), k (...,N,H,D), v (...,N,H,Dv) -> (...,M,H,Dv). Having no factors, it serves `torch` too."""
    q, k, v = (x.transpose(-3, -2) for x in (q, k, v))
    return (softmax_weights(q, k, scale, mask).to(v.dtype) @ v).transpose(-3, -2)
