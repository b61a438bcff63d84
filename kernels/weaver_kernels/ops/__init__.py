"""The two ops registered with `torch.library`, through which compilers, exporters and transforms see a call.

A result that a call does not have is an empty tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from weaver_kernels import layout
from weaver_kernels.ops.arguments import BACKWARD_SCHEMA, FORWARD_SCHEMA, Arguments, Upstream
from weaver_kernels.ops.batching import run_mapped
from weaver_kernels.ops.flops import count_flops
from weaver_kernels.plan import plan_for
from weaver_kernels.request import Gradients, Inputs, Options, Results, Wanted, wanted_by

Compute = Callable[[Arguments], Sequence[Tensor | None]]


def attend(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor | None]:
    """For inputs that `rewrites.fold_batch` has given a common first axis."""
    if inputs.q.is_meta and inputs.mask is not None:
        mask = inputs.mask.to("meta")
        inputs = inputs._replace(mask_index=mask._index, mask_bits=mask._bits)
    # Transforms cannot use the derivative that an op registers, and exported programs can use no other.
    run = _Transformed.apply if torch._C._are_functorch_transforms_active() else attention
    out, _, weights = run(*Arguments(inputs, options, wanted_by(inputs)).row())
    return out, weights if options.return_weights else None


def _forward(call: Arguments) -> Results:
    return plan_for(call.inputs, call.options, call.wanted).forward(call.inputs)


def _empty_results(call: Arguments) -> list[Tensor | None]:
    return layout.allocate(layout.result_layouts(call.inputs, call.options), call.inputs.q.device)


def _backward(call: Arguments) -> Gradients:
    assert call.upstream is not None
    out, log_sum_exp, d_out, d_weights = call.upstream
    log_sum_exp = None if log_sum_exp is None else log_sum_exp.contiguous()
    return plan_for(call.inputs, call.options, call.wanted).backward(call.inputs, out, log_sum_exp, d_out, d_weights)


def _empty_gradients(call: Arguments) -> list[Tensor | None]:
    return layout.allocate(layout.gradient_layouts(call.inputs, call.wanted), call.inputs.q.device)


def _define(name: str, arguments: str, result_count: int, compute: Compute, allocate: Compute) -> Any:
    def taking_a_row(function: Compute) -> Callable[..., tuple[Tensor, ...]]:
        return lambda *row: tuple(row[0].new_empty(0) if x is None else x for x in function(Arguments.of(row)))

    schema, tags = f"({arguments}) -> ({', '.join(['Tensor'] * result_count)})", [torch.Tag.needs_exact_strides]
    op = torch.library.custom_op(f"weaver::{name}", taking_a_row(compute), mutates_args=(), schema=schema, tags=tags)
    op.register_fake(taking_a_row(allocate))
    op.register_vmap(lambda info, axes, *row: (tuple(run_mapped(op, info.batch_size, row, axes)), 0))
    register_flop_formula(getattr(torch.ops.weaver, name), get_raw=True)(
        lambda *row, **_: count_flops(Arguments.of(row))
    )
    return op


attention = _define("attention", FORWARD_SCHEMA, len(Results._fields), _forward, _empty_results)
attention_backward = _define("attention_backward", BACKWARD_SCHEMA, len(Gradients._fields), _backward, _empty_gradients)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    call, (out, log_sum_exp, _) = Arguments.of(inputs), output
    ctx.options = call.options
    ctx.mark_non_differentiable(log_sum_exp)
    ctx.save_for_backward(*((out, log_sum_exp) if call.options.score == "softmax" else (None, None)), *call.inputs)


def _gradients(ctx: Any, d_out: Tensor, _: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
    out, log_sum_exp, *saved = ctx.saved_tensors
    needed = Arguments.of(ctx.needs_input_grad).inputs
    wanted = Wanted(bool(needed.q), bool(needed.k), bool(needed.bias))
    upstream = Upstream(out, log_sum_exp, d_out, d_weights if ctx.options.return_weights else None)
    gradients = _Gradients.apply(*Arguments(Inputs(*saved), ctx.options, wanted, upstream).row())
    return tuple(gradients[field] if need else None for field, need in enumerate(ctx.needs_input_grad))


attention.register_autograd(_gradients, setup_context=_save)


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda *row: attention(*row))
    setup_context = staticmethod(_save)
    backward = staticmethod(_gradients)


class _Gradients(torch.autograd.Function):
    """`torch.func.grad` records its backward pass, so a second derivative can be refused only when it is taken."""

    generate_vmap_rule = True
    forward = staticmethod(lambda *row: attention_backward(*row))
    setup_context = staticmethod(lambda ctx, inputs, output: None)

    @staticmethod
    def backward(ctx: Any, *d_gradients: Tensor) -> None:
        raise NotImplementedError('transformed or traced kernels have no second derivatives; use_backend("torch") has')
