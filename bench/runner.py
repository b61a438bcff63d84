"""Running jobs in a worker process, so that a crash, a hang or a lost GPU context costs one case."""

import faulthandler
import importlib
import itertools
import multiprocessing
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from bench.jobs import Job, Skipped
from weaver.benchmarks.case import Effort
from weaver.benchmarks.result import Result, one_line

Measure = Callable[[Job, str, Effort], Result]


def measure_job(job: Job, device: str, effort: Effort) -> Result:
    kind = importlib.import_module(f"bench.kinds.{job.kind}")
    return kind.measure(job, device, replace(effort, without=job.without))


def new_worker(**options: Any) -> ProcessPoolExecutor:
    """It starts with its first task."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), **options)


def run_jobs(
    jobs: Iterable[Job], device: str, effort: Effort, limit: float, measure: Measure = measure_job
) -> Iterator[tuple[Job, Result]]:
    """One result per job, whatever becomes of it. Each has `limit` seconds."""
    queue = iter(jobs)
    for first in queue:  # a new worker after each failure that left no figures
        with new_worker() as worker:
            for job in itertools.chain([first], queue):
                try:
                    result = worker.submit(_guarded, measure, job, device, effort, limit).result()
                except BrokenProcessPool:
                    result = Result(job.case.name, error=f"its process died, or took over {limit:.0f} s")
                yield job, result
                if result.error and not result.contenders:
                    break


def _guarded(measure: Measure, job: Job, device: str, effort: Effort, seconds: float) -> Result:
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        return measure(job, device, effort)
    except Skipped as reason:
        return Result(job.case.name, skipped=str(reason))
    except Exception as error:
        traceback.print_exc()
        return Result(job.case.name, error=one_line(error))
    finally:
        faulthandler.cancel_dump_traceback_later()
