"""The ops registered with `torch.library`, and what autograd keeps between their passes."""

from typing import Any

from torch import Tensor

from weaver_kernels import kronecker_passes, passes
from weaver_kernels.mask import SpatialMask
from weaver_kernels.registration import define, differentiate

_ATTENTION_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? temporal, Tensor? mask_index, Tensor? mask_bits, "
    "str score, float logit_scale, float eps, str backend"
)
_KRONECKER_INPUTS = (
    "Tensor q_t, Tensor k_t, Tensor q_s, Tensor k_s, Tensor v, Tensor? mask_index, Tensor? mask_bits, "
    "Scalar scale, float eps, str backend"  # a layer's scale follows N, and a `float` could not stay symbolic
)
_SCORES_INPUTS = "Tensor q, Tensor k, float eps, str backend"

attention = define("attention", f"({_ATTENTION_INPUTS}) -> (Tensor, Tensor)", passes.attention, passes.empty_outputs)
_attention_backward = define(
    "attention_backward",
    f"(Tensor d_out, Tensor out, Tensor log_sum_exp, {_ATTENTION_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    passes.attention_backward,
    passes.empty_gradients,
)
kronecker_tanimoto = define(
    "kronecker_tanimoto",
    f"({_KRONECKER_INPUTS}) -> (Tensor, Tensor)",
    kronecker_passes.forward,
    kronecker_passes.empty_outputs,
)
_kronecker_tanimoto_backward = define(
    "kronecker_tanimoto_backward",
    f"(Tensor d_out, Tensor temporal, {_KRONECKER_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    kronecker_passes.backward,
    kronecker_passes.empty_gradients,
)
scores = define("scores", f"({_SCORES_INPUTS}) -> Tensor", passes.scores, passes.empty_scores)
_scores_backward = define(
    "scores_backward",
    f"(Tensor d_out, {_SCORES_INPUTS}) -> (Tensor, Tensor)",
    passes.scores_backward,
    passes.empty_score_gradients,
)


def mask_tensors(mask: SpatialMask | None) -> tuple[Tensor | None, Tensor | None]:
    return (None, None) if mask is None else (mask._index, mask._bits)


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    out, log_sum_exp = output
    ctx.mark_non_differentiable(log_sum_exp)
    ctx.settings = inputs[6:]
    # Only softmax reads its output again; for the other scores an empty tensor stands in, and the output can be freed.
    ctx.save_for_backward(out if ctx.settings[0] == "softmax" else log_sum_exp, log_sum_exp, *inputs[:6])


def _attention_gradients(ctx: Any, d_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    d_q, d_k, d_v, d_temporal = _attention_backward(d_out, *ctx.saved_tensors, *ctx.settings)
    return d_q, d_k, d_v, d_temporal if ctx.needs_input_grad[3] else None, *[None] * 6


def _save_kronecker(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, temporal = output
    ctx.mark_non_differentiable(temporal)
    ctx.save_for_backward(temporal, *inputs[:7])
    ctx.settings = inputs[7:]


def _kronecker_gradients(ctx: Any, d_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *_kronecker_tanimoto_backward(d_out, *ctx.saved_tensors, *ctx.settings), *[None] * 5


def _save_scores(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[2:]


def _scores_gradients(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    return *_scores_backward(d_out, *ctx.saved_tensors, *ctx.settings), None, None


differentiate(attention, _save_attention, _attention_gradients)
differentiate(kronecker_tanimoto, _save_kronecker, _kronecker_gradients)
differentiate(scores, _save_scores, _scores_gradients)
