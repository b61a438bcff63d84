"""Dropout that is cheap on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 256


@torch.library.custom_op("weaver_models::kept", mutates_args=(), tags=torch.Tag.nondeterministic_seeded)
def _kept(like: Tensor, dropped: int) -> Tensor:
    """Random uint8 flags, 0 in `dropped` of 256 cases. An op, so that compiled code draws the same ones."""
    words = torch.empty(-(-like.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)[: like.numel()].view(like.shape).ge_(dropped)


@_kept.register_fake
def _(like: Tensor, dropped: int) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.uint8)


class Dropout(nn.Module):
    """`nn.Dropout`, with the rate rounded to 256ths.

    Torch's CPU generator is serial, and its dropout draws once for each element. Here one 64-bit draw serves eight.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(round(rate * LEVELS), LEVELS - 1)

    def extra_repr(self) -> str:
        return f"rate={self.dropped}/{LEVELS}"

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.dropped / LEVELS)
        return x * _kept(x.detach(), self.dropped).to(x.dtype) * (LEVELS / (LEVELS - self.dropped))
