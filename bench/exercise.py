"""Runs every kernel family once, with no oracle, for compute-sanitizer: `python -m bench.exercise BACKEND DEVICE`."""

import sys

from weaver.benchmarks.problem import Problem
from weaver.cli.check import CASES
from weaver_kernels.backends import refusal


def exercise(backend: str, device: str) -> int:
    """How many cases the backend served."""
    problems = [Problem(case, device) for case in CASES]
    served = [problem for problem in problems if refusal(backend, problem.need) is None]
    for problem in served:
        if not all(result.isfinite().all() for result in problem.ours(backend)()):
            raise SystemExit(f"{problem.case.name} gave NaN or infinity")
    return len(served)


if __name__ == "__main__" and not exercise(*sys.argv[1:]):
    raise SystemExit("the backend served no case")
