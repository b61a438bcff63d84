"""The passes behind the registered ops: each picks the backend, allocates its results and has them filled.

Shapes are those of `backends.interface`. The attention passes take, in this order:
q, k, v, temporal, mask_index, mask_bits, score, logit_scale, eps, backend.
"""

from typing import Any

import torch
from torch import Tensor

from weaver_kernels.backends import KERNEL_BACKENDS, resolve
from weaver_kernels.backends.interface import Attention, Gradients, KernelBackend, Need, Outputs, Scores
from weaver_kernels.layout import empty_ordered_like, unit_stride
from weaver_kernels.mask import SpatialMask


def empty_outputs(*inputs: Any) -> tuple[Tensor, Tensor]:
    q, _, v, temporal, _, _, score, *_ = inputs
    batch, slices, queries, heads, _ = q.shape
    steps = v.shape[2] if temporal is None else temporal.shape[2]
    out = empty_ordered_like(v, (batch, slices, steps, queries, heads, v.shape[5]))
    return out, q.new_empty((batch, slices, heads, queries if score == "softmax" else 0), dtype=torch.float32)


def attention(*inputs: Any) -> tuple[Tensor, Tensor]:
    kernels, call = _attention_call(*inputs)
    out, log_sum_exp = empty_outputs(*inputs)
    if not (out.numel() and call.v.numel()):
        return out.zero_(), log_sum_exp.zero_()
    kernels.attention_forward(call, Outputs(out, log_sum_exp))
    return out, log_sum_exp


def empty_gradients(d_out: Tensor, out: Tensor, log_sum_exp: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    q, k, v, temporal, *_ = inputs
    d_temporal = q.new_empty(0 if temporal is None else temporal.shape, dtype=torch.float32)
    return empty_ordered_like(q), empty_ordered_like(k), empty_ordered_like(v), d_temporal


def attention_backward(d_out: Tensor, out: Tensor, log_sum_exp: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    kernels, call = _attention_call(*inputs)
    grads = empty_gradients(d_out, out, log_sum_exp, *inputs)
    if not (d_out.numel() and call.v.numel()):
        return tuple(grad.zero_() for grad in grads)
    outputs = Outputs(unit_stride(out), log_sum_exp.contiguous())
    kernels.attention_backward(call, outputs, unit_stride(d_out), Gradients(*grads))
    return grads


def empty_scores(q: Tensor, k: Tensor, *_: Any) -> Tensor:
    return q.new_empty((*q.shape[:3], k.shape[2]))


def scores(q: Tensor, k: Tensor, eps: float, backend: str) -> Tensor:
    kernels, call = _scores_call(q, k, eps, backend)
    out = empty_scores(q, k)
    if out.numel():
        kernels.scores_forward(call, out)
    return out


def empty_score_gradients(d_out: Tensor, q: Tensor, k: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_ordered_like(q), empty_ordered_like(k)


def scores_backward(d_out: Tensor, q: Tensor, k: Tensor, eps: float, backend: str) -> tuple[Tensor, Tensor]:
    kernels, call = _scores_call(q, k, eps, backend)
    d_q, d_k = empty_score_gradients(d_out, q, k)
    if not d_out.numel():
        return d_q.zero_(), d_k.zero_()
    kernels.scores_backward(call, unit_stride(d_out), d_q, d_k)
    return d_q, d_k


def _attention_call(*inputs: Any) -> tuple[KernelBackend, Attention]:
    q, k, v, temporal, mask_index, mask_bits, score, logit_scale, eps, backend = inputs
    nodes = k.shape[2]
    mask = None if mask_index is None else SpatialMask(num_nodes=nodes, _index=mask_index, _bits=mask_bits)
    need = Need.of("masked_attention" if temporal is None else "kronecker_attention", score, q, v, mask)
    temporal = None if temporal is None else temporal.contiguous()
    call = Attention(unit_stride(q), unit_stride(k), unit_stride(v), temporal, mask, score, logit_scale, eps)
    return KERNEL_BACKENDS[resolve(backend, need, nodes)], call


def _scores_call(q: Tensor, k: Tensor, eps: float, backend: str) -> tuple[KernelBackend, Scores]:
    name = resolve(backend, Need.of("tanimoto_scores", "tanimoto", q, q, None), k.shape[2])
    return KERNEL_BACKENDS[name], Scores(unit_stride(q), unit_stride(k), eps)
