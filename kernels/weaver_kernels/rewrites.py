"""Turning a checked call into calls that the kernels take, with differentiable torch operators."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from weaver_kernels.layout import unit_stride
from weaver_kernels.plain.scores import unit_vectors, widen
from weaver_kernels.request import Inputs, Options

Attend = Callable[[Inputs, Options], tuple[Tensor, Tensor | None]]

# With fewer multiply-adds, scoring every pair takes less time than Python needs for a second call. The GPU's figure
# is an estimate from an H100's rated speed.
LINEAR_FROM_PRODUCTS = {"cpu": 10**7, "gpu": 10**10}


def for_kernels(inputs: Inputs) -> Inputs:
    """Unit strides on the last axes, and a bias in float32 with an entry for every pair."""
    q, k, v, q_t, k_t, bias = inputs[:6]
    if bias is not None:
        bias = bias.float()
        if inputs.mask_index is None:
            if bias.dim() < 2 or bias.shape[-2:] != (q.shape[-3], k.shape[-3]):
                bias = bias.expand(*bias.shape[:-2], q.shape[-3], k.shape[-3])
            bias = unit_stride(bias)
    return Inputs(unit_stride(q), unit_stride(k), unit_stride(v), unit_stride(q_t), unit_stride(k_t), bias, *inputs[6:])


def fold_batch(inputs: Inputs) -> Inputs:
    """Every tensor with the same one or two batch axes. Kernels take two batch strides, so two never cost a copy."""
    batch = inputs.batch
    rank = max(len(batch), 1)

    def fold(x: Tensor, inner_axes: int) -> Tensor:
        for _ in range(rank + inner_axes - x.dim()):
            x = x.unsqueeze(0)
        if rank <= 2:
            return x
        if math.prod(x.shape[: rank - 1]) != 1:
            x = x.expand(*batch[:-1], *x.shape[rank - 1 :])
        return x.flatten(0, rank - 2)

    vector_axes = inputs.q.dim() - len(batch)
    return inputs._replace(
        q=fold(inputs.q, vector_axes),
        k=fold(inputs.k, vector_axes),
        v=None if inputs.v is None else fold(inputs.v, vector_axes),
        bias=None if inputs.bias is None else fold(inputs.bias, 3 if inputs.mask_index is None else 2),
        present=None if inputs.present is None else fold(inputs.present, 1),
    )


def unfold_batch(result: Tensor, batch: tuple[int, ...]) -> Tensor:
    if not batch:
        return result.squeeze(0)
    return result if len(batch) <= 2 else result.unflatten(0, batch[:-1])


def scores_without_broadcast(inputs: Inputs, options: Options, attend: Attend) -> Tensor:
    """A batch axis that only q has joins its rows, and likewise for k, so that neither is ever expanded."""
    rank = max(inputs.q.dim(), inputs.k.dim())
    q, k = (x.view(*[1] * (rank - x.dim()), *x.shape) for x in (inputs.q, inputs.k))
    shared = [axis for axis in range(rank - 2) if q.shape[axis] == k.shape[axis]]
    of_q = [axis for axis in range(rank - 2) if axis not in shared and k.shape[axis] == 1]
    of_k = [axis for axis in range(rank - 2) if axis not in shared + of_q]
    batch = [q.shape[axis] for axis in shared]
    rows, columns = [q.shape[axis] for axis in [*of_q, -2]], [k.shape[axis] for axis in [*of_k, -2]]
    order = (*shared, *of_q, *of_k, -2, -1)
    q = q.permute(order).reshape(*batch, math.prod(rows), q.shape[-1])
    k = k.permute(order).reshape(*batch, math.prod(columns), k.shape[-1])
    scores = attend(Inputs(q, k), options)[0].view(*batch, *rows, *columns)
    return scores.movedim(list(range(rank)), [*shared, *of_q, rank - 2, *of_k, rank - 1]).contiguous()


def pays_as_linear(inputs: Inputs, options: Options) -> bool:
    if options.score not in ("dot", "cosine") or inputs.mask_index is not None or inputs.bias is not None:
        return False
    if torch.compiler.is_compiling():  # there is no Python time to save, and sizes may be symbolic
        return True
    assert inputs.v is not None
    on_gpu = inputs.q.is_cuda or options.backend in ("triton", "cuda")
    return inputs.v.numel() * inputs.q.shape[1] >= LINEAR_FROM_PRODUCTS["gpu" if on_gpu else "cpu"]


def linear_attention(inputs: Inputs, options: Options, attend: Attend) -> Tensor:
    """Dot and cosine scores as q (k^T v), linear in N. Each product is dot attention with the D unit vectors."""
    q, k, v, q_t, k_t, _, present = inputs[:7]
    assert v is not None and q_t is not None and k_t is not None
    batch, _, heads, depth = q.shape
    if options.score == "cosine":
        k = k if present is None else k.where(present[..., None, None], 0)
        q, k, q_t, k_t = (unit_vectors(widen(x), options.eps) for x in (q, k, q_t, k_t))
        out_scale = options.out_scale * q_t.shape[-1] ** 0.5
    else:
        out_scale = options.out_scale * depth**-0.5
    dtype = torch.float32 if v.dtype == torch.float16 else v.dtype  # a sum over all nodes can overflow float16
    basis = torch.eye(depth, dtype=dtype, device=q.device).unsqueeze(1).expand(batch, depth, heads, depth)
    product = Options(options.op, options.backend, "dot", logit_scale=1.0)
    summary, _ = attend(Inputs(basis, k.to(dtype), v.to(dtype), present=present), product)
    spread = Inputs(q.to(dtype), basis, summary, q_t.to(dtype), k_t.to(dtype))
    return attend(spread, product._replace(out_scale=out_scale, causal=options.causal))[0].to(v.dtype)
