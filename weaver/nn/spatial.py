"""Softmax attention among the nodes of each time step, under a mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.nn._layer import in_memory_order
from weaver.nn._masked import MaskedLayer
from weaver_kernels import SpatialMask, masked_attention


class MaskedSpatialAttention(MaskedLayer):
    """Multi-head self-attention of each node over its allowed neighbours: (B, P, N, E) -> (B, P, N, E).

    The parameters are those of `nn.MultiheadAttention(embed_dim, num_heads, bias=bias)`, whose state dict loads here.
    A state dict without a mask keeps the module's; one with a mask replaces it. `mask=None` allows every pair.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        mask: SpatialMask | None = None,
        *,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(embed_dim, num_heads)
        self.in_proj_weight = nn.Parameter(torch.empty(3 * embed_dim, embed_dim, device=device, dtype=dtype))
        self.in_proj_bias: nn.Parameter | None
        self.register_parameter(
            "in_proj_bias", nn.Parameter(torch.empty(3 * embed_dim, device=device, dtype=dtype)) if bias else None
        )
        self.out_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)
        self.mask = mask
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.in_proj_weight)
        self.out_proj.reset_parameters()
        if self.in_proj_bias is not None:
            nn.init.zeros_(self.in_proj_bias)
            nn.init.zeros_(self.out_proj.bias)

    def forward(self, x: Tensor) -> Tensor:
        self._check_input(x)
        q, k, v = self._split_heads(in_memory_order(self._in_proj, x), 3)
        return self._merge_heads(masked_attention(q, k, v, self.mask))

    def _in_proj(self, x: Tensor) -> Tensor:
        return F.linear(x, self.in_proj_weight, self.in_proj_bias)
