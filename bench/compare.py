"""The grid's operator cases on this checkout's kernels and on another's, in turn, on the same inputs."""

import functools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.jobs import ROOT, Job
from bench.runner import new_worker
from weaver.benchmarks.case import Case
from weaver.benchmarks.result import figure, one_line

TURNS = 3


def compare(jobs: Iterable[Job], other: Path, seconds: float) -> None:
    """Each checkout has a process of its own, since both register the same operators with torch."""
    if not (other / "kernels" / "weaver_kernels" / "lib").is_dir():
        raise SystemExit(f"{other} is not a checkout with its kernels built")
    here, there = (new_worker(initializer=_take_kernels, initargs=(root,)) for root in (ROOT, other.resolve()))
    print(f"{'':<56}{'here, ms':>10}{'there, ms':>10}{'speed-up':>10}")
    with here, there:
        for case in (job.case for job in jobs if job.kind == "op" and not job.case.additions):
            times: tuple[list[float], list[float]] = [], []
            try:
                for _ in range(TURNS):
                    for worker, taken in zip((here, there), times, strict=True):
                        taken.append(worker.submit(_milliseconds, case, seconds / TURNS / 2).result())
            except Exception as error:
                print(f"{case.name:<56}{one_line(error)}")
                continue
            ours, theirs = map(min, times)  # of the turns' medians; a disturbance only ever adds time
            print(f"{case.name:<56}{figure(ours):>10}{figure(theirs):>10}{theirs / ours:>9.2f}x", flush=True)


def _take_kernels(root: Path) -> None:
    assert "weaver_kernels" not in sys.modules
    sys.path.insert(0, str(root / "kernels"))


def _milliseconds(case: Case, seconds: float) -> float:
    import torch

    from weaver.benchmarks.timing import race

    return race({"": _warmed_up(case)}, {"": ""}, torch.device("cpu"), seconds, fewest=1)[""].ms


@functools.lru_cache(maxsize=1)
def _warmed_up(case: Case) -> Callable[[], object]:
    from bench.real_masks import problem_for
    from weaver.machine import keep_allocator_warm

    keep_allocator_warm()
    run = problem_for(case, "cpu").ours()
    run()
    return run
