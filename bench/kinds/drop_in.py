"""`scaled_dot_product_attention` and `MultiheadAttention` against torch's own, given the same arguments."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

import weaver
from bench.jobs import Job
from weaver.benchmarks.case import Case, Effort
from weaver.benchmarks.contest import Contest
from weaver.benchmarks.problem import Problem, Run, passes
from weaver.benchmarks.result import OURS, PEER, Result


def measure(job: Job[Case], device: str, effort: Effort) -> Result:
    for dropout in sorted({0.0, job.case.dropout}):  # they are compared without it
        problem = Problem(replace(job.case, op="masked_attention", dropout=dropout), device)
        contest = Contest(job.case.name, problem.device, problem.dtype, effort, random=bool(dropout))
        if job.case.op == "sdpa":
            functions = weaver.scaled_dot_product_attention, nn.functional.scaled_dot_product_attention
            ours, theirs = (_function(function, problem) for function in functions)
        else:
            ours, theirs = (_layer(layer, problem) for layer in (weaver.nn.MultiheadAttention, nn.MultiheadAttention))
        contest.enter("weaver", OURS, ours, matmul=True)
        contest.enter("torch", PEER, theirs, matmul=True)
    return contest.decide()


def _function(attention: Callable[..., Tensor], problem: Problem) -> Run:
    """On (B,H,L,D) views of (B,L,H,D), as a projection gives them."""
    case = problem.case
    q, k, v, d_out = (x.detach()[:, 0].transpose(1, 2) for x in (*problem.inputs.values(), problem.d_out))
    allowed = problem.options["present"][:, None] if case.present else problem.mask and problem.mask.to_dense()
    leaves = [x.requires_grad_(case.backward) for x in (q, k, v)]
    call = functools.partial(attention, *leaves, attn_mask=allowed, dropout_p=case.dropout, is_causal=case.causal)
    return passes(call, leaves, d_out if case.backward else None)


def _layer(kind: type[nn.MultiheadAttention], problem: Problem) -> Run:
    """Self-attention as `nn.TransformerEncoderLayer` calls it, with float masks."""
    case = problem.case
    torch.manual_seed(0)
    layer = kind(case.heads * case.width, case.heads, case.dropout, batch_first=True)
    layer.to(problem.device, problem.dtype).train(case.backward)
    x, d_out = (t.detach()[:, 0].flatten(2) for t in (problem.inputs["v"], problem.d_out))

    def additive(allowed: Tensor) -> Tensor:
        return torch.where(allowed, 0, -torch.inf).to(x)

    causal = additive(torch.ones(case.nodes, case.nodes).tril() > 0) if case.causal else None
    mask = causal if problem.mask is None else additive(problem.mask.to_dense())
    padding = additive(problem.options["present"][:, 0]) if case.present else None
    leaves: Sequence[Tensor] = [x.requires_grad_(case.backward), *layer.parameters()]

    def call() -> Tensor:
        return layer(x, x, x, padding, need_weights=case.weights, attn_mask=mask, is_causal=case.causal)[0]

    return passes(call, leaves, d_out) if case.backward else torch.no_grad()(passes(call, leaves, None))
