"""The grid's operator cases under pytest-benchmark, one table per case: `pytest bench -k "headline and n207"`.

Each contender is timed by itself here, which suits comparing commits. The docs' ratios come from `python -m bench run`.
"""

from typing import Any

import pytest
import torch

from bench.grid import GRID
from bench.real_masks import problem_for
from bench.runner import Skipped
from weaver.benchmarks import timing
from weaver.benchmarks.contest import OURS, PEER, Contest
from weaver.benchmarks.measure import against_ceiling, peer_run
from weaver.benchmarks.peers import peers_for
from weaver.benchmarks.problem import Problem
from weaver.machine import choose_device, keep_allocator_warm

JOBS = [job for job in GRID if job.kind == "op"]


@pytest.fixture(scope="module", params=JOBS, ids=lambda job: f"{job.group}:{job.name}")
def problem(request: pytest.FixtureRequest) -> Problem:
    keep_allocator_warm()
    torch.compiler.reset()
    try:
        problem = problem_for(request.param.case, str(choose_device()))
    except Skipped as reason:
        pytest.skip(str(reason))
    problem.check("auto")
    return problem


@pytest.mark.parametrize(
    "name", ["weaver", "eager", "compiled", "SDPA", "gather", "compiled gather", "embedding bag", "PyG"]
)
def test_op(benchmark: Any, problem: Problem, name: str) -> None:
    contest = Contest(problem.device, problem.dtype)
    contest.enter("weaver", OURS, problem.ours())
    if name != "weaver":
        peer = next((peer for peer in peers_for(problem) if peer.name == name), None)
        if peer is None or peer.left_out:
            pytest.skip((peer and peer.left_out) or "no peer of this operator")
        contest.enter(name, PEER, peer_run(peer, problem))
    run = contest.runs[name]

    benchmark.group = problem.case.name
    benchmark(timing.seconds_per_call, run, problem.device)
    if benchmark.enabled:
        benchmark.extra_info["peak_mb"] = timing.peak_megabytes(run, problem.device)
        benchmark.extra_info.update(against_ceiling(problem, benchmark.stats["median"]))
