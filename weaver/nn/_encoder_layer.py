"""Keeps Weaver's attention in `nn.TransformerEncoderLayer` during inference.

That layer then hands all its weights to one fused routine, and asks its attention module for nothing but a mask. So
where the kernels are faster, the module answers with a `FusedLayerDetour`, and torch passes the call on to that, as it
does for any argument with a `__torch_function__`. Smaller calls keep the fused routine, which suits them best.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from weaver.nn._linear import linear


@dataclass(frozen=True)
class FusedLayerDetour:
    attend: Callable[[Tensor], Tensor]

    @classmethod
    def __torch_function__(cls, function: Callable, types: object, args: tuple, kwargs: dict | None = None) -> Any:
        if function is not torch._transformer_encoder_layer_fwd:
            return NotImplemented
        x, detour = args[0], args[-2]
        return detour._encoder_layer(x, *args[7:-2])  # the module has the attention's own sizes and weights

    def _encoder_layer(
        self,
        x: Tensor,
        use_gelu: bool,
        norm_first: bool,
        eps: float,
        first_gain: Tensor,
        first_shift: Tensor,
        second_gain: Tensor,
        second_shift: Tensor,
        expand_weight: Tensor,
        expand_bias: Tensor,
        contract_weight: Tensor,
        contract_bias: Tensor,
    ) -> Tensor:
        def feed_forward(x: Tensor) -> Tensor:
            hidden = linear(x, expand_weight, expand_bias)
            return linear(F.gelu(hidden) if use_gelu else hidden.relu_(), contract_weight, contract_bias)

        for block, gain, shift in ((self.attend, first_gain, first_shift), (feed_forward, second_gain, second_shift)):
            if norm_first:
                x = block(F.layer_norm(x, gain.shape, gain, shift, eps)).add_(x)
            else:
                x = F.layer_norm(block(x).add_(x), gain.shape, gain, shift, eps)
        return x
