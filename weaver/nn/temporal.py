"""IEEAFormer's attention over time, whose queries and keys see the local trend."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.nn._layer import (
    AttentionLayer,
    in_memory_order,
    require_mask,
    require_positive,
    require_probability,
    split_heads,
)
from weaver.nn._linear import Linear
from weaver_kernels import SpatialMask, masked_attention


class TemporalContextAttention(AttentionLayer):
    """Multi-head self-attention over each node's P steps: (B, P, N, E) -> (B, P, N, E).

    Queries and keys come from a causal convolution over `kernel_size` steps, then BatchNorm; values come from a linear
    map.

    Args:
        dropout: on the attention weights, in training.
        causal: whether a step attends only to itself and earlier ones. In training, BatchNorm's statistics still span
            all steps.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        kernel_size: int = 3,
        *,
        dropout: float = 0.0,
        causal: bool = False,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(embed_dim, num_heads)
        require_positive(kernel_size=kernel_size)
        require_probability(dropout)
        self.kernel_size = kernel_size
        self.dropout = dropout
        self.causal = causal
        # (B, P, N, E) is a channels-last image of P x N pixels, so a (kernel_size, 1) filter needs no permuted copy.
        # BatchNorm would subtract a bias again.
        self.qk_conv = nn.Conv2d(embed_dim, 2 * embed_dim, (kernel_size, 1), bias=False, device=device, dtype=dtype)
        self.qk_norm = nn.BatchNorm2d(2 * embed_dim, device=device, dtype=dtype)
        self.v_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)

    def reset_parameters(self) -> None:
        for part in (self.qk_conv, self.qk_norm, self.v_proj, self.out_proj):
            part.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernel_size={self.kernel_size}, dropout={self.dropout}, causal={self.causal}"

    def queries_and_keys(self, x: Tensor, *, present: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """q and k, each (B, P, N, H, D). In eval mode, step i of them depends on no later step of x."""
        return self._queries_and_keys(self._checked_input(x, present), present)

    def forward(
        self,
        x: Tensor,
        *,
        mask: SpatialMask | None = None,
        present: Tensor | None = None,
        edge_bias: Tensor | None = None,
    ) -> Tensor:
        """Attend.

        Args:
            mask: the allowed pairs of steps.
            present: bool (B, N). Absent nodes change nothing, whatever they hold, and their own result is zero.
            edge_bias: added to the logits. It is (edges, H) with a mask, in the order of `mask.to_edge_index()`, and
                (H, P, P) without; either may have a batch axis.
        """
        x = self._checked_input(x, present)
        require_mask(mask)
        bias = None if edge_bias is None else self._batched_bias(edge_bias, mask, x.shape[0], x.shape[1])[:, None]
        q, k = self._queries_and_keys(x, present)
        v = in_memory_order(self.v_proj, x).unflatten(-1, (self.num_heads, self.head_dim))
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        dropout = self.dropout if self.training else 0.0
        over_time = masked_attention(q, k, v, mask, bias=bias, causal=self.causal, dropout=dropout)
        return self._merge_heads(over_time.transpose(1, 2), present)

    def _queries_and_keys(self, x: Tensor, present: Tensor | None) -> tuple[Tensor, Tensor]:
        context = self.qk_conv(F.pad(x, (0, 0, 0, 0, self.kernel_size - 1, 0)).permute(0, 3, 1, 2))  # (B, 2E, P, N)
        if present is None or not self.qk_norm.training:
            normed = self.qk_norm(context).permute(0, 2, 3, 1)
        else:
            by_node = context.permute(0, 3, 2, 1)
            real = by_node[present]  # (present nodes, P, 2E)
            if torch.compiler.is_compiling():  # which must know that BatchNorm gets more than one value
                torch._check(real.shape[0] > 0)
                torch._check(real.shape[0] * real.shape[1] > 1)
            real = self.qk_norm(real[:, :, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, :, 0]
            normed = real.new_zeros(by_node.shape).index_put((present,), real).transpose(1, 2)
        q, k = split_heads(normed, 2, self.num_heads)
        return q, k
