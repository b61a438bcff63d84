"""A layer of `weaver.nn` against the same layer with a peer in place of its operator, each eager and compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from bench.jobs import Job, Options, Row
from bench.real_masks import problem_for
from weaver.benchmarks import machine
from weaver.benchmarks.contest import OURS, PEER, Contest
from weaver.benchmarks.peers import Peer, peers_for
from weaver.benchmarks.problem import Problem, Run
from weaver.machine import keep_allocator_warm
from weaver.nn import kronecker, spatial, temporal

NOT_IN_LAYERS = ("KeOps", "PyG", "FlexAttention")  # none is the fastest on an operator alone


@contextlib.contextmanager
def operators_replaced(operator: Callable[..., Tensor]) -> Iterator[None]:
    """Every layer calls `operator` in place of its own."""
    with (
        mock.patch.object(kronecker, "kronecker_attention", operator),
        mock.patch.object(spatial, "masked_attention", operator),
        mock.patch.object(temporal, "masked_attention", operator),
    ):
        yield


def measure(job: Job, options: Options) -> Row:
    keep_allocator_warm()
    torch.compiler.reset()
    torch.manual_seed(0)
    problem = problem_for(job.case, options.device)
    case, layer = problem.case, _layer(problem).to(problem.device, problem.dtype)
    shape = 2, case.batch, case.steps, case.nodes, case.heads * case.width
    x, d_out = torch.randn(shape, device=problem.device, dtype=problem.dtype).unbind()
    leaves = [x.requires_grad_(), *layer.parameters()]

    def passes(compiled: bool) -> Run:
        forward = torch.compile(layer, fullgraph=True, dynamic=False) if compiled else layer

        def run() -> Sequence[Tensor]:
            out = forward(x)
            return out.detach(), *torch.autograd.grad(out, leaves, d_out)

        return run

    def with_peer(peer: Peer, compiled: bool) -> Run:
        operator = _on_tensors(peer.build(), len(problem.inputs))
        return operators_replaced(operator)(passes(compiled))

    contest = Contest(problem.device, problem.dtype)
    checked = problem.check("auto")
    for compiled in (False, True)[: 1 + options.compile]:
        contest.enter("weaver, compiled" if compiled else "weaver", OURS, passes(compiled))
    for peer in (peer for peer in peers_for(problem) if peer.name not in NOT_IN_LAYERS):
        # A peer that is fastest uncompiled may still gain from having the rest of the layer compiled.
        for compiled in (False, True) if peer.name == "SDPA" else (peer.compiled,):
            name = f"{peer.name}, compiled" if compiled and not peer.compiled else peer.name
            if peer.left_out or (compiled and not options.compile):
                contest.left_out[name] = peer.left_out or "it was not asked for"
            else:
                contest.try_peer(name, PEER, functools.partial(with_peer, peer, compiled))
    if options.warm:
        return {"left_out": contest.left_out}
    row = {"layer": type(layer).__name__, "checked": checked, "machine": machine.describe(problem.device)}
    return row | contest.decide(options.seconds)


def _on_tensors(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """A peer has its mask and scale built in."""

    def operator(*arguments: Any, **_: Any) -> Tensor:
        return function(*arguments[:count])

    return operator


def _layer(problem: Problem) -> nn.Module:
    case = problem.case
    size = case.heads * case.width, case.heads
    if case.op == "kronecker_attention":
        return kronecker.KroneckerAttention(*size, score=case.score, mask=problem.mask)
    if case.op == "masked_attention":
        return spatial.MaskedSpatialAttention(*size, problem.mask)
    return temporal.TemporalContextAttention(*size)
