"""The temporal step as matrix products, for backends whose kernels apply only the spatial factor."""

from collections.abc import Callable

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Attention, Gradients, Outputs

Forward = Callable[[Attention, Outputs], None]
Backward = Callable[[Attention, Outputs, Tensor, Gradients], None]


def forward_with_temporal(spatial_forward: Forward, call: Attention, outputs: Outputs) -> None:
    if call.temporal is not None:
        call = _spatial_call(call, call.temporal, _by_head(call.v))
    spatial_forward(call, outputs)


def backward_with_temporal(
    spatial_backward: Backward, call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients
) -> None:
    if call.temporal is None:
        spatial_backward(call, outputs, d_out, grads)
        return
    v = _by_head(call.v)
    d_mixed = v.new_empty((*call.temporal.shape[:3], v.shape[3]))
    spatial_backward(_spatial_call(call, call.temporal, v), outputs, d_out, grads._replace(v=_by_step(d_mixed, call.v)))
    with torch.autocast(v.device.type, enabled=False):
        grads.v.copy_(_by_step(call.temporal.mT.to(v.dtype) @ d_mixed, call.v))
        # A sum over every node, which can overflow float16.
        dtype = torch.float32 if v.dtype == torch.float16 else v.dtype
        grads.temporal.copy_(d_mixed.to(dtype) @ v.to(dtype).mT)


def _spatial_call(call: Attention, temporal: Tensor, v: Tensor) -> Attention:
    with torch.autocast(v.device.type, enabled=False):
        return call._replace(v=_by_step(temporal.to(v.dtype) @ v, call.v), temporal=None)


def _by_head(v: Tensor) -> Tensor:
    """(B,1,P,N,H,Dv) -> (B,H,P,N*Dv)."""
    return v.squeeze(1).permute(0, 3, 1, 2, 4).flatten(3).contiguous()


def _by_step(x: Tensor, v: Tensor) -> Tensor:
    """(B,H,any,N*Dv) -> a view (B,1,any,N,H,Dv), with v's N and Dv."""
    return x.unflatten(3, (v.shape[3], v.shape[5])).permute(0, 2, 3, 1, 4).unsqueeze(1)
