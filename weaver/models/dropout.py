"""Dropout, and random numbers for its kin, that are cheap on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 256


@torch.library.custom_op("weaver_models::random_levels", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded])
def random_levels(like: Tensor) -> Tensor:
    """Uniform uint8 values in the shape of `like`. An op, so that compiled code draws the same ones.

    Torch's CPU generator is serial, and its dropout draws once for each element. Here one 64-bit draw serves eight.
    """
    words = like.new_empty(-(-like.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)[: like.numel()].view(like.shape)


@random_levels.register_fake
def _(like: Tensor) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.uint8)


def levels_of(rate: float) -> int:
    """`random_levels` is below this in a share `rate` of cases, rounded to 256ths."""
    return min(round(rate * LEVELS), LEVELS - 1)


class Dropout(nn.Module):
    """`nn.Dropout`, with the rate rounded to 256ths."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = levels_of(rate)

    def extra_repr(self) -> str:
        return f"rate={self.dropped}/{LEVELS}"

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, self.dropped / LEVELS)
        return x * random_levels(x.detach()).ge_(self.dropped).to(x.dtype) * (LEVELS / (LEVELS - self.dropped))
