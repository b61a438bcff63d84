"""Checking and timing one operator case."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import torch

from weaver.benchmarks import machine
from weaver.benchmarks.case import Case, Effort
from weaver.benchmarks.contest import Contest
from weaver.benchmarks.peers import peers_for
from weaver.benchmarks.problem import Problem
from weaver.benchmarks.result import OURS, PEER, Result, figure, one_line
from weaver.errors import InputError
from weaver_kernels import RefusedError, backend_for

_BACKENDS = {"cpu": ["cpu"], "cuda": ["auto", "triton", "cuda"]}  # `auto` comes first, to meet its first-use trial


def measure(problem: Problem, effort: Effort, backends: Sequence[str] = ()) -> Result:
    """By default on every kernel backend of the device that serves the case."""
    case, device = problem.case, problem.device
    if case.dropout:  # the peers draw other random numbers, so they are compared without
        _entered(
            Problem(replace(case, dropout=0.0), device, problem.mask), Effort(compile=False, details=False), backends
        )
    result = _entered(problem, effort, backends).decide()
    result.pairs = problem.pairs
    if result.contenders and effort.details:
        seconds = result.best(OURS).ms / 1e3
        result.share = {
            "gemm": case.flops(problem.pairs) / seconds / machine.gemm_rate(problem.dtype, device),
            "copy": problem.bytes_moved / seconds / machine.copy_rate(device),
        }
    return result


def quick_speedup(device: torch.device | str = "cpu", *, nodes: int = 325, seconds: float = 1.0) -> str:
    """A sentence on the backend that `auto` takes, against eager PyTorch. Compiling the peer would take too long."""
    on_gpu = torch.device(device).type == "cuda"
    case = Case("kronecker_attention", nodes, batch=32 if on_gpu else 4, dtype="bfloat16" if on_gpu else "float32")
    problem = Problem(case, device)
    backend = backend_for(device, problem.dtype, nodes)
    result = measure(problem, Effort(seconds, compile=False, details=False), [backend])
    return (
        f"Kronecker-Tanimoto attention at {nodes} sensors, {case.dtype}, forward and backward: "
        f"{figure(result.best(OURS).ms)} ms on the {backend} backend, {result.ratio():.1f}x the speed of "
        f"{result.fastest(PEER)} PyTorch ({figure(result.best(PEER).ms)} ms)"
    )


def _entered(problem: Problem, effort: Effort, backends: Sequence[str]) -> Contest:
    case = problem.case
    contest = Contest(case.name, problem.device, problem.dtype, effort, random=bool(case.dropout))
    composed = case.op == "kronecker_matmul"  # of torch's operators, on every backend
    backends = backends or (["auto"] if composed else _BACKENDS[problem.device.type])
    faults: dict[str, Exception] = {}
    for backend in backends:
        try:
            problem.check(backend)
            contest.enter(f"weaver {backend}", OURS, problem.ours(backend), matmul=composed or case.linear)
        except RefusedError as refusal:
            contest.result.left_out[f"weaver {backend}"] = str(refusal)
        except Exception as error:  # a fault in one GPU backend must not cost the other's figures
            faults[backend] = error
    if not contest.entries:
        raise next(iter(faults.values()), InputError("; ".join(contest.result.left_out.values())))
    contest.result.error = "; ".join(f"{backend}: {one_line(error)}" for backend, error in faults.items())
    for peer in peers_for(problem):
        if peer.left_out:
            contest.result.left_out[peer.name] = peer.left_out
        else:
            contest.try_peer(
                peer.name, functools.partial(peer.run, problem), compiled=peer.compiled, matmul=peer.matmul
            )
    return contest
