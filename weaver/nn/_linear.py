"""The layers' projections, on the faster of torch's two CPU libraries."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.nn._processor import MKL_IS_SLOW

_LEAST_PRODUCTS = 2**26  # oneDNN takes about a millisecond to prepare each new shape; from here on it saves more


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`."""
    if not MKL_IS_SLOW or torch.compiler.is_compiling() or not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    # A convolution is torch's public way to oneDNN. torch may turn a 1 x 1 filter back into a matrix product if there
    # are fewer than 16 images, but not a dilated one, which means the same.
    images = math.gcd(x.numel() // x.shape[-1], 16)
    pixels = x.view(images, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    projected = F.conv2d(pixels, weight[:, :, None, None], bias, dilation=1 if images == 16 else 2)
    return projected.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        type(x) is Tensor
        and type(weight) in (Tensor, nn.Parameter)
        and x.numel() * weight.shape[0] >= _LEAST_PRODUCTS
        and x.is_cpu
        and x.dtype == torch.float32
        and x.is_contiguous()
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
    )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
