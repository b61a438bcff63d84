"""Autograd for eager calls, which skip torch's dispatcher: it would cost more than a small call's arithmetic."""

from typing import Any

import torch
from torch import Tensor

from weaver_kernels.plain import attention as plain
from weaver_kernels.plan import Plan
from weaver_kernels.request import Inputs


class WeaverAttention(torch.autograd.Function):
    """The operands are named again beside `inputs`, since autograd follows only the tensors that it is handed."""

    @staticmethod
    def forward(
        ctx: Any,
        plan: Plan,
        inputs: Inputs,
        q: Tensor,
        k: Tensor,
        v: Tensor | None,
        q_t: Tensor | None,
        k_t: Tensor | None,
        bias: Tensor | None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        out, log_sum_exp, weights = plan.forward(inputs)
        # The log-sum-exp is in this backend's units, so a checkpoint must not compute it again on another.
        ctx.plan, ctx.log_sum_exp, ctx.mask = plan, log_sum_exp, (inputs.mask_index, inputs.mask_bits)
        needed_out = None if log_sum_exp is None else out  # only softmax reads it again
        ctx.save_for_backward(needed_out, q, k, v, q_t, k_t, bias, inputs.present, inputs.seed)
        return out if weights is None else (out, weights)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor, d_weights: Tensor | None = None) -> tuple[Tensor | None, ...]:
        plan = ctx.plan
        out, *saved = ctx.saved_tensors
        inputs = Inputs(*saved, *ctx.mask)
        # Under create_graph=True, the kernels' gradients could not be differentiated again.
        if torch.is_grad_enabled() or not (_in_memory(d_out) and (d_weights is None or _in_memory(d_weights))):
            return None, None, *plain.gradients(inputs, plan.options, d_out, d_weights)
        return None, None, *plan.backward(inputs, out, ctx.log_sum_exp, d_out, d_weights)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> None:
        raise NotImplementedError('the kernels have no forward-mode derivatives; use_backend("torch") has them')


def attend(plan: Plan, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
    results = WeaverAttention.apply(plan, inputs, inputs.q, inputs.k, inputs.v, inputs.q_t, inputs.k_t, inputs.bias)
    return results if plan.options.return_weights else (results, None)


def _in_memory(x: Tensor) -> bool:
    """A batched upstream gradient, as in a vectorised Jacobian, has no address that a kernel could read."""
    try:
        return type(x) is Tensor and x.data_ptr() >= 0
    except RuntimeError:
        return False
