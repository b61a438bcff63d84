"""A stand-in for measuring that goes wrong in each way. It imports no torch, so its workers start at once."""

import os
import signal

from bench.jobs import Skipped
from weaver.benchmarks.result import Result


def measure(job, device, effort):
    if job.group == "raises":
        raise ValueError("first line\nsecond line")
    if job.group == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.group == "hangs":
        signal.pause()
    if job.group == "lacks":
        raise Skipped("no data")
    return Result(job.case.name, note=str(os.getpid()))
