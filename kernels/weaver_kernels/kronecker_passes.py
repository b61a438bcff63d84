"""Kronecker-Tanimoto attention as one pass each way, in its public shapes.

It only chains `passes.scores` and `passes.attention`; but as separate ops, those and the views between them would
double the time of a small call. The inputs are, in this order:
q_t, k_t, q_s, k_s, v, mask_index, mask_bits, scale, eps, backend.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from weaver_kernels import passes


def forward(*inputs: Any) -> tuple[Tensor, Tensor]:
    """The output and the temporal factor."""
    return _forward(passes.scores, passes.attention, *inputs)


def empty_outputs(*inputs: Any) -> tuple[Tensor, Tensor]:
    return _forward(passes.empty_scores, passes.empty_outputs, *inputs)


def backward(*inputs: Any) -> tuple[Tensor, ...]:
    """Takes d_out and the temporal factor before the other inputs."""
    return _backward(passes.scores_backward, passes.attention_backward, *inputs)


def empty_gradients(*inputs: Any) -> tuple[Tensor, ...]:
    return _backward(passes.empty_score_gradients, passes.empty_gradients, *inputs)


def _forward(scores: Callable[..., Tensor], attention: Callable[..., Any], *inputs: Any) -> tuple[Tensor, Tensor]:
    temporal = scores(*_temporal_inputs(*inputs)).mul_(inputs[7])
    out, _ = attention(*_spatial_inputs(temporal, *inputs))
    return out.squeeze_(1), temporal  # in place, since autograd forbids changing a view that an op returned


def _backward(
    scores: Callable[..., Any], attention: Callable[..., Any], d_out: Tensor, temporal: Tensor, *inputs: Any
) -> tuple[Tensor, ...]:
    unused = temporal  # in place of the output and log-sum-exp, which only softmax reads
    *spatial, d_temporal = attention(d_out.unsqueeze(1), unused, unused, *_spatial_inputs(temporal, *inputs))
    over_time = scores(d_temporal.mul_(inputs[7]), *_temporal_inputs(*inputs))
    return *(grad.transpose_(1, 2).to(d_out.dtype) for grad in over_time), *(grad.squeeze_(1) for grad in spatial)


def _temporal_inputs(*inputs: Any) -> tuple[Any, ...]:
    q_t, k_t, *_, eps, backend = inputs
    return q_t.transpose(1, 2).float(), k_t.transpose(1, 2).float(), eps, backend


def _spatial_inputs(temporal: Tensor, *inputs: Any) -> tuple[Any, ...]:
    _, _, q, k, v, mask_index, mask_bits, _, eps, backend = inputs
    return (
        q.unsqueeze(1),
        k.unsqueeze(1),
        v.unsqueeze(1),
        temporal,
        mask_index,
        mask_bits,
        "tanimoto",
        1.0,
        eps,
        backend,
    )
