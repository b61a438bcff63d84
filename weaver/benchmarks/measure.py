"""Checking and timing one case, into one JSON-ready row."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import torch

from weaver.benchmarks import machine
from weaver.benchmarks.contest import ONEDNN, OURS, PEER, Contest
from weaver.benchmarks.peers import Peer, peers_for
from weaver.benchmarks.problem import Problem, Run
from weaver.errors import InputError
from weaver.machine import keep_allocator_warm
from weaver_kernels import backends
from weaver_kernels.backends.interface import Need


@dataclass(frozen=True)
class Effort:
    seconds: float = 2.0  # of timing; more where three rounds take longer
    compile: bool = True
    keops: bool = False  # it compiles six modules for every new width, and prints as it does
    details: bool = True  # peak memory, the oneDNN peer and the share of the ceiling
    backends: tuple[str, ...] | None = None  # Weaver's; by default every kernel backend that serves the case


def measure(problem: Problem, effort: Effort) -> dict[str, Any]:
    keep_allocator_warm()
    if effort.compile:
        torch.compiler.reset()  # earlier cases must not use up a function's recompilations
    case, contest = problem.case, Contest(problem.device, problem.dtype)
    for backend in effort.backends or serving_backends(problem, contest.left_out):
        checked = problem.check(backend)
        contest.enter(f"weaver {backend}", OURS, problem.ours(backend))
    for peer in peers_for(problem):
        skipped = (peer.name == "KeOps" and not effort.keops) or (peer.compiled and not effort.compile)
        if reason := peer.left_out or ("it was not asked for" if skipped else None):
            contest.left_out[peer.name] = reason
            continue
        contest.try_peer(peer.name, PEER, functools.partial(peer_run, peer, problem))
    if effort.details and machine.can_switch_to_onednn(problem.dtype, problem.device):
        _enter_on_onednn(contest, [peer.name for peer in peers_for(problem) if peer.onednn])

    row = {"name": case.name, "kind": "op", "case": asdict(case), "pairs": problem.pairs, "checked": checked}
    row |= contest.decide(effort.seconds, memory=effort.details)
    if effort.details:
        row |= _against_ceiling(problem, row["contenders"][row[OURS]]["ms"] / 1e3)  # type: ignore[index]
    return row | {"machine": machine.describe(problem.device)}


def peer_run(peer: Peer, problem: Problem) -> Run:
    return problem.passes(peer.function(problem))


def serving_backends(problem: Problem, refusals: dict[str, str]) -> list[str]:
    """The kernel backends that can run the problem; the device's others go into `refusals`, with their reasons."""
    case = problem.case
    if case.linear or case.op == "kronecker_matmul":
        return ["auto"]  # a composition of torch operators on every backend
    score = {"kronecker_attention": case.score, "tanimoto_scores": "tanimoto"}.get(case.op, "softmax")
    masked = problem.mask is not None
    need = Need(problem.op.__name__, score, masked, case.width, case.width, problem.dtype, problem.device.type)
    names = ("triton", "cuda") if problem.device.type == "cuda" else ("cpu",)
    reasons = {name: backends.refusal(name, need) for name in names}
    refusals |= {f"weaver {name}": reason for name, reason in reasons.items() if reason}
    if all(reasons.values()):
        raise InputError("; ".join(f"the {name} backend cannot run this: {why}" for name, why in reasons.items()))
    return [name for name, reason in reasons.items() if reason is None]


def _enter_on_onednn(contest: Contest, names: list[str]) -> None:
    """The compiled form where there is one: it is the one with the most to gain."""
    for name in [name for name in names if name in contest.runs][-1:]:
        contest.enter(f"{name}, oneDNN", ONEDNN, machine.onednn_matmul()(contest.runs[name]))


def _against_ceiling(problem: Problem, seconds: float) -> dict[str, Any]:
    ceiling = machine.ceiling(problem.dtype, problem.device)
    shares = {"gemm": problem.flops / ceiling.flops / seconds, "copy": problem.bytes_moved / ceiling.bytes / seconds}
    return {"ceiling": {"gflops": ceiling.flops / 1e9, "gb_per_s": ceiling.bytes / 1e9}, "share": shares}
