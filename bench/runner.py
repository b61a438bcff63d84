"""Running jobs in a worker process, so that a crash, a hang or a lost GPU context costs one case."""

import importlib
import math
import multiprocessing
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from multiprocessing.connection import Connection

from bench.jobs import Job, Options, Row
from bench.targets import targets_of
from weaver.benchmarks.text import figure, row_lines

EXIT_SECONDS = 3


class Skipped(Exception):
    """A job needs something that this machine lacks."""


def measure_job(job: Job, options: Options) -> Row:
    return importlib.import_module(f"bench.kinds.{job.kind}").measure(job, options)


class Worker:
    def __init__(self, measure: Callable[[Job, Options], Row]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, measure))
        self.process.start()
        theirs.close()

    def ask(self, job: Job, options: Options, seconds: float) -> Row:
        try:
            self.pipe.send((job, options))
            if self.pipe.poll(seconds):
                return self.pipe.recv()
            self.process.kill()
            return {"error": f"stopped after {seconds:.0f} s"}
        except (EOFError, ConnectionError):
            self.process.join()
            return {"error": f"the process ended with status {self.process.exitcode}"}

    def stop(self) -> None:
        self.pipe.close()  # which ends an idle worker
        self.process.join(EXIT_SECONDS)
        self.process.kill()
        self.process.join()


def run_jobs(
    jobs: Iterable[Job],
    options: Options,
    *,
    case_seconds: float,
    deadline: float = math.inf,
    measure: Callable[[Job, Options], Row] = measure_job,
) -> Iterator[Row]:
    """One row per job, whatever becomes of it. `deadline` is in the time of `time.monotonic`."""
    worker = None
    try:
        for job in jobs:
            start = time.monotonic()
            row: Row = {"name": job.name, "kind": job.kind, "group": job.group, "case": asdict(job.case)}
            if start >= deadline:
                yield row | {"skipped": "the time limit was reached"}
                continue
            fresh = job.kind == "footprint"  # what earlier jobs left in the heap would hide its growth
            if worker is not None and fresh:
                worker.stop()
                worker = None
            worker = worker or Worker(measure)
            row = worker.ask(job, options, min(case_seconds, deadline - start)) | row
            if "error" in row:
                worker.stop()
                worker = None
            elif "machine" in row:
                row["targets"] = [target._asdict() for target in targets_of(row)]
            yield row | {"wall_seconds": round(time.monotonic() - start, 1)}
    finally:
        if worker is not None:
            worker.stop()


def show(row: Row) -> None:
    lines = row_lines(row)
    lines[0] += f"  ({row['wall_seconds']} s)" if "wall_seconds" in row else ""
    lines += [f"  {key}: {row[key]}" for key in ("error", "skipped", "counts") if key in row]
    lines += [f"  {row['plain_ratio']:.2f}x the speed of {row['plain']}"] if "plain" in row else []
    lines += [f"  {row['outside_attention']:.0%} is outside attention"] if "outside_attention" in row else []
    lines += [f"  the process grew by {figure(row['resident_mb'])} MB"] if "resident_mb" in row else []
    lines += [f"  target {target['text']}: {'met' if target['met'] else 'MISSED'}" for target in row.get("targets", ())]
    print("\n".join(lines), flush=True)


def _serve(pipe: Connection, measure: Callable[[Job, Options], Row]) -> None:
    while True:
        try:
            job, options = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(measure(job, options))
        except Skipped as reason:
            pipe.send({"skipped": str(reason)})
        except Exception as error:
            traceback.print_exc()
            pipe.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})
