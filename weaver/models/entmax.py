"""Entmax-1.5 (Peters, Niculae and Martins, 2019): like softmax, but with exact zeros."""

import torch
from torch import Tensor


def entmax15(logits: Tensor) -> Tensor:
    """relu(logits / 2 - tau)^2 along the last axis, with the tau that makes it sum to 1. At least float32."""
    z = logits.to(torch.promote_types(logits.dtype, torch.float32)) / 2
    z = z - z.detach().amax(-1, keepdim=True)
    # On a known support tau is the lower root of a quadratic, which autograd differentiates exactly.
    support = z.detach() > _approximate_threshold(z.detach())
    size = support.sum(-1, keepdim=True)
    mean = torch.where(support, z, 0).sum(-1, keepdim=True) / size
    spread = torch.where(support, z - mean, 0).square().sum(-1, keepdim=True)
    tau = mean - ((1 - spread) / size).sqrt()
    return (z - tau).relu().square()


def _approximate_threshold(z: Tensor) -> Tensor:
    """Newton's method on |relu(z - tau)| = 1, in place of a sort. The norm is convex, so tau rises to the root."""
    tau = torch.full_like(z[..., :1], -1.0)  # the largest z is 0
    for _ in range(3 + z.shape[-1].bit_length() // 2):
        excess = (z - tau).relu()
        norm = excess.square().sum(-1, keepdim=True).sqrt()
        tau = tau + (norm - 1) * norm / excess.sum(-1, keepdim=True)
    return tau
