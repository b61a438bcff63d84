"""The two ops registered with `torch.library`, through which compilers, exporters and transforms see a call.

Torch hands an op's arguments over as one flat row, which `_Arguments` names. An absent result is an empty tensor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from weaver_kernels import layout
from weaver_kernels.plan import plan_for
from weaver_kernels.request import Inputs, Options, Results, Wanted, wanted_by

# A layer's scale follows N, and a `float` could not stay symbolic as a `Scalar` does.
_CALL = (
    "Tensor q, Tensor k, Tensor? v, Tensor? q_t, Tensor? k_t, Tensor? bias, Tensor? present, Tensor? seed, "
    "Tensor? mask_index, Tensor? mask_bits, str op, str backend, str score, float eps, Scalar? logit_scale, "
    "Scalar out_scale, bool causal, float dropout, bool return_weights, bool want_q, bool want_k, bool want_bias"
)
_UPSTREAM = "Tensor? out, Tensor? log_sum_exp, Tensor d_out, Tensor? d_weights"


class _Upstream(NamedTuple):
    out: Any
    log_sum_exp: Tensor | None
    d_out: Tensor
    d_weights: Tensor | None


class _Arguments(NamedTuple):
    inputs: Inputs
    options: Options
    wanted: Wanted
    upstream: Any  # `_Upstream` for the backward op, and otherwise ()

    @staticmethod
    def of(row: Sequence[Any]) -> "_Arguments":
        fields = iter(row)
        inputs, options, wanted = (kind(*[next(fields) for _ in kind._fields]) for kind in (Inputs, Options, Wanted))
        upstream = tuple(fields)
        return _Arguments(inputs, options, wanted, _Upstream(*upstream) if upstream else ())

    def row(self) -> tuple[Any, ...]:
        return *self.inputs, *self.options, *self.wanted, *self.upstream


def attend(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor | None]:
    """For inputs that `rewrites.fold_batch` has given a common first axis."""
    if inputs.q.is_meta and inputs.mask is not None:
        mask = inputs.mask.to("meta")
        inputs = inputs._replace(mask_index=mask._index, mask_bits=mask._bits)
    # Transforms cannot use the derivative that an op registers, and exported programs can use no other.
    run = _Transformed.apply if torch._C._are_functorch_transforms_active() else attention
    out, _, weights = run(*inputs, *options, *wanted_by(inputs))
    return out, weights if options.return_weights else None


def _forward(call: _Arguments) -> Sequence[Tensor | None]:
    return plan_for(call.inputs, call.options, call.wanted).forward(call.inputs)


def _backward(call: _Arguments) -> Sequence[Tensor | None]:
    plan, (out, log_sum_exp, d_out, d_weights) = plan_for(call.inputs, call.options, call.wanted), call.upstream
    if out is not None and layout.layout_of(out) != plan.results[0]:  # `vmap` may have rearranged it
        out = layout.allocate(plan.results[:1], plan.device)[0].copy_(out)  # type: ignore[union-attr]
    saved = Results(out, None if log_sum_exp is None else log_sum_exp.contiguous(), None)
    return plan.backward(call.inputs, saved, d_out, d_weights)


def _flops(call: _Arguments) -> int:
    """Of the products. The backward pass takes two for each, and computes the scores again."""
    q, k, v, q_t = call.inputs[:4]
    if v is None:
        scores, values = math.prod(q.shape) * k.shape[-2], 0
    else:
        mask, heads = call.inputs.mask, math.prod(call.inputs.batch) * q.shape[-2]
        pairs = q.shape[-3] * k.shape[-3] if mask is None else mask.num_edges
        steps = v.shape[1] if call.options.op == "kronecker_attention" else 1
        out_steps, step_pairs, depth = (
            (steps, 0, 0) if q_t is None else (q_t.shape[1], q_t.shape[1] * steps, q_t.shape[3])
        )
        scores = heads * (pairs * q.shape[-1] + step_pairs * depth)
        values = heads * (pairs * out_steps + step_pairs * k.shape[-3]) * v.shape[-1]
    return 2 * (3 * scores + 2 * values if call.upstream else scores + values)


def _mapped(op: Callable[..., Any], count: int, axes: _Arguments, call: _Arguments) -> list[Tensor]:
    """The op on `count` calls at once: as one call with a larger batch, unless dropout or masks tell them apart."""
    row, mapped_axes = call.row(), axes.row()
    if call.inputs.seed is not None or axes.inputs.mask_index is not None:
        rows = [
            [x if axis is None else x.select(axis, item) for x, axis in zip(row, mapped_axes, strict=True)]
            for item in range(count)
        ]
        rows = [[layout.unit_stride(x) if isinstance(x, Tensor) else x for x in each] for each in rows]
        return [torch.stack(results) for results in zip(*(op(*each) for each in rows), strict=True)]

    def stacked(x: Tensor, axis: int | None) -> Tensor:
        return x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)

    batch = stacked(call.inputs.q, axes.inputs.q).shape[1]

    def folded(x: Any, axis: int | None) -> Any:
        if not isinstance(x, Tensor) or x.dtype == torch.int32:  # a mask serves every batch item
            return x
        x = stacked(x, axis)
        return layout.unit_stride(x.expand(count, batch, *x.shape[2:]).flatten(0, 1))

    results = op(*map(folded, row, mapped_axes))
    results = [x.unflatten(0, (count, batch)) if x.dim() > 1 else x.expand(count, 0) for x in results]
    if call.upstream and call.wanted.bias and call.inputs.bias is not None:
        results[-1] = results[-1].sum_to_size(stacked(call.inputs.bias, axes.inputs.bias).shape)
    return results


def _define(
    name: str,
    schema: str,
    compute: Callable[[_Arguments], Sequence[Tensor | None]],
    layouts: Callable[[_Arguments], list[layout.Layout | None]],
) -> Any:
    def taking_a_row(function: Callable[[_Arguments], Sequence[Tensor | None]]) -> Callable[..., tuple[Tensor, ...]]:
        return lambda *row: tuple(row[0].new_empty(0) if x is None else x for x in function(_Arguments.of(row)))

    def mapped(info: Any, axes: Sequence[int | None], *row: Any) -> tuple[tuple[Tensor, ...], int]:
        return tuple(_mapped(op, info.batch_size, _Arguments.of(axes), _Arguments.of(row))), 0

    tags = [torch.Tag.needs_exact_strides]
    op = torch.library.custom_op(f"weaver::{name}", taking_a_row(compute), mutates_args=(), schema=schema, tags=tags)
    op.register_fake(taking_a_row(lambda call: layout.allocate(layouts(call), call.inputs.q.device)))
    op.register_vmap(mapped)
    register_flop_formula(getattr(torch.ops.weaver, name), get_raw=True)(lambda *row, **_: _flops(_Arguments.of(row)))
    return op


attention = _define(
    "attention",
    f"({_CALL}) -> (Tensor, Tensor, Tensor)",
    _forward,
    lambda call: layout.result_layouts(call.inputs, call.options),
)
attention_backward = _define(
    "attention_backward",
    f"({_CALL}, {_UPSTREAM}) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    _backward,
    lambda call: layout.gradient_layouts(call.inputs, call.wanted),
)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    call, (out, log_sum_exp, _) = _Arguments.of(inputs), output
    ctx.options = call.options
    ctx.mark_non_differentiable(log_sum_exp)
    ctx.save_for_backward(*((out, log_sum_exp) if call.options.score == "softmax" else (None, None)), *call.inputs)


def _gradients(ctx: Any, d_out: Tensor, _: Tensor, d_weights: Tensor) -> tuple[Tensor | None, ...]:
    out, log_sum_exp, *saved = ctx.saved_tensors
    needed = _Arguments.of(ctx.needs_input_grad)
    wanted = Wanted(bool(needed.inputs.q), bool(needed.inputs.k), bool(needed.inputs.bias))
    upstream = _Upstream(out, log_sum_exp, d_out, d_weights if ctx.options.return_weights else None)
    gradients = _Gradients.apply(*_Arguments(Inputs(*saved), ctx.options, wanted, upstream).row())
    return tuple(gradients[field] if need else None for field, need in enumerate(ctx.needs_input_grad))


attention.register_autograd(_gradients, setup_context=_save)


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda *row: attention(*row))
    setup_context = staticmethod(_save)
    backward = staticmethod(_gradients)  # type: ignore[assignment]


class _Gradients(torch.autograd.Function):
    """`torch.func.grad` records its backward pass, so a second derivative can be refused only when it is taken."""

    generate_vmap_rule = True
    forward = staticmethod(lambda *row: attention_backward(*row))
    setup_context = staticmethod(lambda ctx, inputs, output: None)

    @staticmethod
    def backward(ctx: Any, *d_gradients: Tensor) -> None:
        raise NotImplementedError('transformed or traced kernels have no second derivatives; use_backend("torch") has')
