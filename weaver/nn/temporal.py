"""IEEAFormer's attention over time, whose queries and keys see the local trend."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.nn._layer import AttentionLayer, in_memory_order, require_positive
from weaver_kernels import masked_attention


class TemporalContextAttention(AttentionLayer):
    """Multi-head self-attention over each node's P steps: (B, P, N, E) -> (B, P, N, E).

    Queries and keys come from a causal convolution over `kernel_size` steps, then BatchNorm; values come from a linear
    map. Only the convolution is causal: every step attends to all P.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        kernel_size: int = 3,
        *,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(embed_dim, num_heads)
        require_positive(kernel_size=kernel_size)
        self.kernel_size = kernel_size
        # (B, P, N, E) is a channels-last image of P x N pixels, so a (kernel_size, 1) filter needs no permuted copy.
        # BatchNorm would subtract a bias again.
        self.qk_conv = nn.Conv2d(embed_dim, 2 * embed_dim, (kernel_size, 1), bias=False, device=device, dtype=dtype)
        self.qk_norm = nn.BatchNorm2d(2 * embed_dim, device=device, dtype=dtype)
        self.v_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)

    def reset_parameters(self) -> None:
        for part in (self.qk_conv, self.qk_norm, self.v_proj, self.out_proj):
            part.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, kernel_size={self.kernel_size}"

    def queries_and_keys(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """q and k, each (B, P, N, H, D). In eval mode, step i of them depends on no later step of x."""
        self._check_input(x)
        image = F.pad(x, (0, 0, 0, 0, self.kernel_size - 1, 0)).permute(0, 3, 1, 2)
        q, k = self._split_heads(self.qk_norm(self.qk_conv(image)).permute(0, 2, 3, 1), 2)
        return q, k

    def forward(self, x: Tensor) -> Tensor:
        q, k = self.queries_and_keys(x)
        v = in_memory_order(self.v_proj, x).unflatten(-1, (self.num_heads, self.head_dim))
        over_time = masked_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
        return self._merge_heads(over_time.transpose(1, 2))
