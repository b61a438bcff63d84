"""Softmax attention among the nodes of each time step, under a mask."""

import torch
from torch import Tensor, nn

from weaver.nn._layer import project_heads, require_probability
from weaver.nn._linear import Linear
from weaver.nn._masked import MaskedLayer
from weaver.nn._pairs import Pairs
from weaver_kernels import SpatialMask


class MaskedSpatialAttention(MaskedLayer):
    """Multi-head self-attention of each node over its allowed neighbours: (B, P, N, E) -> (B, P, N, E).

    The parameters are those of `nn.MultiheadAttention(embed_dim, num_heads, bias=bias)`, whose state dict loads here.
    A state dict without a mask keeps the module's; one with a mask replaces it. `mask=None` allows every pair.
    `dropout` acts on the attention weights, in training.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        mask: SpatialMask | None = None,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(embed_dim, num_heads)
        require_probability(dropout)
        self.dropout = dropout
        self.in_proj_weight = nn.Parameter(torch.empty(3 * embed_dim, embed_dim, device=device, dtype=dtype))
        self.in_proj_bias: nn.Parameter | None
        self.register_parameter(
            "in_proj_bias", nn.Parameter(torch.empty(3 * embed_dim, device=device, dtype=dtype)) if bias else None
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.mask = mask
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.in_proj_weight)
        self.out_proj.reset_parameters()
        if self.in_proj_bias is not None:
            nn.init.zeros_(self.in_proj_bias)
            nn.init.zeros_(self.out_proj.bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, dropout={self.dropout}"

    def forward(
        self,
        x: Tensor,
        *,
        mask: SpatialMask | None = None,
        present: Tensor | None = None,
        edge_bias: Tensor | None = None,
    ) -> Tensor:
        """The arguments are those of `KroneckerAttention.forward`; every step has the same mask and bias."""
        x = self._checked_input(x, present)
        mask, bias = self._graph(x, mask, present, edge_bias)
        pairs = Pairs(mask, None if bias is None else bias[:, None], None if present is None else present[:, None])
        q, k, v = project_heads(x, self.in_proj_weight, self.in_proj_bias, self.num_heads)
        return self._merge_heads(pairs.attend(q, k, v, self.dropout if self.training else 0.0)[0], present)
