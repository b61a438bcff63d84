"""Checking and timing one case, into one JSON-ready row."""

import functools
from dataclasses import asdict, dataclass
from typing import Any

import torch

from weaver.benchmarks import machine
from weaver.benchmarks.contest import ONEDNN, OURS, PEER, Contest, one_line
from weaver.benchmarks.peers import Peer, peers_for
from weaver.benchmarks.problem import Problem, Run
from weaver.errors import InputError
from weaver.machine import keep_allocator_warm
from weaver_kernels import backends


@dataclass(frozen=True)
class Effort:
    seconds: float = 2.0  # of timing; more where three rounds take longer
    compile: bool = True
    without: tuple[str, ...] = ("KeOps",)  # peers to leave out; KeOps compiles six modules for every new width
    details: bool = True  # peak memory, the oneDNN peer and the share of the ceiling
    backends: tuple[str, ...] | None = None  # Weaver's; by default every kernel backend that serves the case


def measure(problem: Problem, effort: Effort) -> dict[str, Any]:
    keep_allocator_warm()
    if effort.compile:
        torch.compiler.reset()  # earlier cases must not use up a function's recompilations
    case, contest = problem.case, Contest(problem.device, problem.dtype)
    faults: dict[str, Exception] = {}
    for backend in effort.backends or serving_backends(problem, contest.left_out):
        try:
            checked = problem.check(backend)
            contest.enter(f"weaver {backend}", OURS, problem.ours(backend))
        except Exception as error:  # a fault in one GPU backend must not cost the other's figures
            faults[backend] = error
    if not contest.runs:
        raise next(iter(faults.values()))
    _enter_peers(contest, problem, peers_for(problem), effort)

    row = {"name": case.name, "kind": "op", "case": asdict(case), "pairs": problem.pairs, "checked": checked}
    row |= contest.decide(effort.seconds, memory=effort.details)
    if faults:
        row["error"] = "; ".join(f"{backend}: {one_line(error)}" for backend, error in faults.items())
    if effort.details:
        row |= against_ceiling(problem, row["contenders"][row[OURS]]["ms"] / 1e3)  # type: ignore[index]
    return row | {"machine": machine.describe(problem.device)}


def warm(problem: Problem, effort: Effort) -> dict[str, str]:
    """Fills the compilers' caches for a later `measure`. Returns the peers left out, with the reasons."""
    torch.compiler.reset()
    contest = Contest(problem.device, problem.dtype)
    _enter_peers(contest, problem, [p for p in peers_for(problem) if p.compiled or p.name == "KeOps"], effort)
    return contest.left_out


def peer_run(peer: Peer, problem: Problem) -> Run:
    return problem.passes(peer.function(problem))


def serving_backends(problem: Problem, refusals: dict[str, str]) -> list[str]:
    """The kernel backends that can run the problem; the device's others go into `refusals`, with their reasons."""
    case = problem.case
    if case.linear or case.op == "kronecker_matmul":
        return ["auto"]  # a composition of torch operators on every backend
    names = ("triton", "cuda") if problem.device.type == "cuda" else ("cpu",)
    reasons = {name: backends.refusal(name, problem.need) for name in names}
    refusals |= {f"weaver {name}": reason for name, reason in reasons.items() if reason}
    if all(reasons.values()):
        raise InputError("; ".join(f"the {name} backend cannot run this: {why}" for name, why in reasons.items()))
    return [name for name, reason in reasons.items() if reason is None]


def _enter_peers(contest: Contest, problem: Problem, peers: list[Peer], effort: Effort) -> None:
    for peer in peers:
        unwanted = peer.name in effort.without or (peer.compiled and not effort.compile)
        if peer.left_out or unwanted:
            contest.left_out[peer.name] = peer.left_out or "it was not asked for"
        else:
            contest.try_peer(peer.name, PEER, functools.partial(peer_run, peer, problem))
    on_matmul = [peer.name for peer in peers if peer.onednn and peer.name in contest.runs]
    if on_matmul and effort.details and machine.can_switch_to_onednn(problem.dtype, problem.device):
        name = on_matmul[-1]  # the compiled one, if it ran
        contest.enter(f"{name}, oneDNN", ONEDNN, machine.onednn_matmul()(contest.runs[name]))


def against_ceiling(problem: Problem, seconds: float) -> dict[str, Any]:
    ceiling = machine.ceiling(problem.dtype, problem.device)
    shares = {"gemm": problem.flops / ceiling.flops / seconds, "copy": problem.bytes_moved / ceiling.bytes / seconds}
    return {"ceiling": {"gflops": ceiling.flops / 1e9, "gb_per_s": ceiling.bytes / 1e9}, "share": shares}
