"""Kronecker products applied one factor at a time."""

import torch
from torch import Tensor


def kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    """a_t (B|1,H|1,Pq,P), a_s (B|1,H|1,Nq,N), v (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    mixed = torch.einsum("bhij,bjnhd->binhd", a_t.to(v.dtype), v)
    return torch.einsum("bhmn,binhd->bimhd", a_s.to(v.dtype), mixed)
