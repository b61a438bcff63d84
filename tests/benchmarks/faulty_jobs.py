"""A stand-in for measuring that goes wrong in each way. It imports no torch, so its workers start at once."""

import os
import signal

from bench.runner import Skipped


def measure(job, options):
    if job.group == "raises":
        raise ValueError("first line\nsecond line")
    if job.group == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.group == "hangs":
        signal.pause()
    if job.group == "lacks":
        raise Skipped("no data")
    return {"process": os.getpid()}
