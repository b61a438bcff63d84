"""How far a fresh process grows for one forward and backward pass: inputs, mask and the kernels' scratch included."""

import re
from dataclasses import replace
from pathlib import Path

from bench.jobs import Job, Options, Row
from bench.runner import Skipped
from weaver.benchmarks import machine
from weaver.benchmarks.contest import OURS, Contest
from weaver.benchmarks.problem import Problem
from weaver.machine import keep_allocator_warm

STATUS = Path("/proc/self/status")


def measure(job: Job, options: Options) -> Row:
    if not STATUS.exists():
        raise Skipped("it reads the resident memory from /proc")
    Problem(replace(job.case, nodes=32)).ours("cpu")()  # the libraries that load on first use
    before = _megabytes("VmRSS")
    problem = Problem(job.case)
    contest = Contest(problem.device, problem.dtype)
    problem.ours("cpu")()
    resident = _megabytes("VmHWM") - before

    keep_allocator_warm()
    checked = problem.check("cpu")
    contest.enter("weaver cpu", OURS, problem.ours("cpu"))
    row = {"resident_mb": resident, "checked": checked, "machine": machine.describe(problem.device)}
    return row | contest.decide(options.seconds / 3, memory=False)


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", STATUS.read_text())[0]) * 1024 / 1e6
