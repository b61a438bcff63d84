"""Passes that need no kernel, for plans that have none."""

import functools

from torch import Tensor

from weaver_kernels.backends.interface import Passes, Tensors
from weaver_kernels.plain import attention
from weaver_kernels.request import Inputs, Options


def passes(options: Options) -> Passes:
    """The plain formula behind a plan, as inside a registered op. The backward pass runs the forward one again."""
    return Passes(functools.partial(_forward, options), functools.partial(_backward, options))


def _forward(options: Options, tensors: Tensors) -> None:
    _copy(attention.attend(_inputs(tensors), options), (tensors.out, tensors.weights))
    _clear((tensors.log_sum_exp,))


def _backward(options: Options, tensors: Tensors) -> None:
    assert tensors.d_out is not None
    _copy(attention.gradients(_inputs(tensors), options, tensors.d_out, tensors.d_weights), _gradients(tensors))


def _inputs(tensors: Tensors) -> Inputs:
    return Inputs._make(getattr(tensors, name) for name in Inputs._fields)


def _gradients(tensors: Tensors) -> tuple[Tensor | None, ...]:
    return tensors.d_q, tensors.d_k, tensors.d_v, tensors.d_q_t, tensors.d_k_t, tensors.d_bias


def _copy(sources: tuple[Tensor | None, ...], targets: tuple[Tensor | None, ...]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source is not None and target is not None:
            target.copy_(source)


def _clear(results: tuple[Tensor | None, ...]) -> None:
    for x in results:
        if x is not None:
            x.zero_()


NOTHING_TO_SUM = Passes(  # for a call with an empty axis, which kernels never see
    forward=lambda tensors: _clear((tensors.out, tensors.log_sum_exp, tensors.weights)),
    backward=lambda tensors: _clear(_gradients(tensors)),
)
