"""The layers of Weaver's transition. Each adds to a state (B, N, width) what it makes of the normalised state."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.models.dropout import Dropout
from weaver.nn._linear import Linear
from weaver_kernels import SpatialMask, masked_attention

EPS = 1e-6
STATE_RMS = 0.3  # of a normalised state: about that of a fresh one, so that the codes beside it keep their say


class _RMSNorm(torch.autograd.Function):
    """Torch has no fused kernel for the CPU, and makes some twenty passes in float32 where these are six."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        size = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = (size.square() / x.shape[-1] + EPS).rsqrt()
        ctx.save_for_backward(normalised := x * scale, scale)
        return normalised

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        normalised, scale = ctx.saved_tensors
        along = (gradient * normalised).mean(-1, keepdim=True)
        return torch.addcmul(gradient, normalised, along, value=-1).mul_(scale)


def rms_norm(x: Tensor) -> Tensor:
    """Over the last axis. It has no gain, which the linear map after it would absorb."""
    if x.device.type == "cpu" and x.dtype == torch.bfloat16 and not torch.compiler.is_compiling():
        return _RMSNorm.apply(x)
    return F.rms_norm(x, x.shape[-1:], eps=EPS)


class GatedBlock(nn.Module):
    """SwiGLU on each node alone."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.expand = Linear(width, 2 * width)
        self.dropout = Dropout(dropout)
        self.contract = Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(rms_norm(x)).chunk(2, dim=-1)
        return x + self.contract(self.dropout(value * F.silu(gate)))


class NeighborRound(nn.Module):
    """Softmax attention of each node over its neighbours. Queries and keys also read the nodes' learned codes."""

    def __init__(self, width: int, heads: int, key_width: int, code_width: int) -> None:
        super().__init__()
        self.heads, self.widths = heads, [heads * key_width, heads * key_width, 2 * heads * key_width]
        self.from_state = nn.Linear(width, sum(self.widths), bias=False)
        self.from_code = nn.Linear(code_width, 2 * self.widths[0], bias=False)
        self.merge = nn.Linear(self.widths[2], width, bias=False)
        with torch.no_grad():
            self.from_code.weight *= (code_width / (width + code_width)) ** 0.5
            for projection in (self.from_state, self.from_code):  # keys start equal to queries
                queries, keys = projection.weight[: 2 * self.widths[0]].chunk(2)
                keys.copy_(queries)
            self.merge.weight.zero_()

    def forward(self, x: Tensor, code: Tensor, mask: SpatialMask | None) -> Tensor:
        projected = F.linear(rms_norm(x), STATE_RMS * self.from_state.weight)
        projected = projected + F.pad(self.from_code(code), (0, self.widths[2]))
        q, k, v = (part.unflatten(-1, (self.heads, -1)) for part in projected.split(self.widths, dim=-1))
        return x + self.merge(masked_attention(q, k, v, mask, scale=1.0).flatten(2))


class Regions(nn.Module):
    """A few learned averages of all nodes, which each node reads in its own mixture: all pairs, at a linear cost."""

    def __init__(self, num_nodes: int, width: int, regions: int) -> None:
        super().__init__()
        self.members = nn.Parameter(torch.randn(regions, num_nodes))
        self.mixture = nn.Parameter(STATE_RMS * torch.randn(num_nodes, regions) / regions**0.5)
        self.merge = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.merge.weight)

    def forward(self, x: Tensor) -> Tensor:
        averages = torch.bmm(self.members.softmax(1).expand(x.shape[0], -1, -1), rms_norm(x))
        return torch.baddbmm(x, self.mixture.expand(x.shape[0], -1, -1), self.merge(rms_norm(averages)))
