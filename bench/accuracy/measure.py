"""One trial, through the `weaver` command as a user runs it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.accuracy.probes import probe
from bench.accuracy.trials import Trial
from bench.jobs import ROOT, Row
from weaver.benchmarks.machine import processor


def measure(trial: Trial, runs: Path, threads: int) -> Row:
    """Trains into a folder of the trial's name under `runs`."""
    runs.mkdir(parents=True, exist_ok=True)
    folder = runs.absolute() / trial.name
    command = [sys.executable, "-m", trial.module, "train", *trial.arguments(folder.parent)]
    began = time.perf_counter()
    cpu_seconds = _cpu_seconds([*command, "--out", str(folder), "--overwrite", "--no-pictures"], threads)
    times = {"cpu_seconds": round(cpu_seconds), "wall_seconds": round(time.perf_counter() - began)}
    row: Row = {"name": trial.name, **times, "hardware": processor(), **_read(folder / "metrics.json")}
    row["settings"] = {name: value for name, value in _read(folder / "config.json").items() if not _is_path(value)}
    return row | probe(trial, folder)


def _cpu_seconds(command: list[str], threads: int) -> float:
    """Runs the command, and gives the CPU time that it took in all, start-up and compilation included."""
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": str(threads)}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_utime + usage.ru_stime


def _read(path: Path) -> Row:
    return json.loads(path.read_text())


def _is_path(value: object) -> bool:
    return isinstance(value, str) and Path(value).is_absolute()
