"""Other tile sizes for the Triton kernels, each checked and timed against the ones that the backend picks."""

import functools
from collections.abc import Callable
from typing import Any

from bench.jobs import Job, Options, Row
from bench.real_masks import problem_for
from bench.runner import Skipped
from weaver.benchmarks import machine
from weaver.benchmarks.contest import OURS, PEER, Contest
from weaver.benchmarks.problem import Problem, Run
from weaver_kernels.backends import refusal
from weaver_kernels.backends.triton import tiles

# Rows that a program owns, rows or edges that it visits in a step, warps and pipeline stages.
SIZES = ((32, 32, 4, 2), (64, 32, 4, 2), (64, 64, 4, 3), (128, 64, 8, 2), (16, 16, 2, 2))


def measure(job: Job, options: Options) -> Row:
    """The ratio is above 1 where the backend's own choice is the fastest."""
    problem = problem_for(job.case, options.device)
    if reason := refusal("triton", problem.need):
        raise Skipped(reason)
    checked = problem.check("triton")
    contest = Contest(problem.device, problem.dtype)
    contest.enter("as picked", OURS, problem.ours("triton"))
    if problem.mask is not None:
        for name, density in (("tiled", 0.0), ("gathered", 2.0)):
            contest.try_peer(name, PEER, functools.partial(_overridden, problem, tiled_from_density=density))
    for size in SIZES if problem.device.type == "cuda" else SIZES[:1]:  # the interpreter's times say nothing
        for direction in ("forward", "backward"):
            make = functools.partial(_overridden, problem, _choice(direction, size))
            contest.try_peer(f"{direction} {'/'.join(map(str, size))}", PEER, make)
    row = contest.decide(options.seconds, memory=False)
    return row | {"checked": checked, "machine": machine.describe(problem.device)}


def _choice(direction: str, size: tuple[int, ...]) -> Callable[[Any, Any], Any]:
    fields = dict(zip(("own", "other", "warps", "stages"), size, strict=True))
    return lambda work, chosen: chosen._replace(**fields) if direction in work.kernel else chosen


def _overridden(problem: Problem, *choice: Any, **density: Any) -> Run:
    return tiles.override(*choice, **density)(problem.ours("triton"))
