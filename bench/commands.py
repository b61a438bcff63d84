"""The GPU report's builds and test suites, each run under a time limit and summed up in one row."""

import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bench.jobs import ROOT, Row

LIBRARY_FOLDER = ROOT / "kernels" / "weaver_kernels" / "lib"
_OUTCOME = re.compile(r"\b(PASSED|FAILED|ERROR|SKIPPED)\b")


@dataclass(frozen=True)
class Command:
    name: str
    steps: list[list[str]]
    lacking: str | None = None  # why it cannot run here
    environment: Mapping[str, str] = field(default_factory=dict)

    def run(self, deadline: float, log_folder: Path) -> Row:
        row: Row = {"name": self.name, "kind": "command"}
        start = time.monotonic()
        if self.lacking or start >= deadline:
            return row | {"skipped": self.lacking or "the time limit was reached"}
        log = log_folder / "gpu-report.log"
        with log.open("ab") as output:
            offset = output.tell()
            error = next(filter(None, (self._step(step, deadline, output.fileno()) for step in self.steps)), None)
        lines = log.read_bytes()[offset:].decode(errors="replace").splitlines()
        # From pytest's line for each test, which is there even if the run was stopped.
        outcomes = [found[1].lower() for line in lines if "::" in line and (found := _OUTCOME.search(line))]
        row |= {"counts": dict(Counter(outcomes))} if outcomes else {}
        row |= {"error": error, "output": [line[:300] for line in lines[-30:]]} if error else {}
        return row | {"wall_seconds": round(time.monotonic() - start, 1)}

    def _step(self, words: list[str], deadline: float, output: int) -> str | None:
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", **self.environment}
        process = subprocess.Popen(
            words, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return "stopped at the time limit"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its compilers and workers
            process.wait()
        return f"exit status {status}" if status else None


def build_cuda() -> Command:
    """For the GPU at hand alone, into the package's folder of libraries."""
    build, source = str(ROOT / "build" / "gpu-report"), ROOT / "csrc" / "cuda"
    if shutil.which("cmake"):
        settings = "-DCMAKE_CUDA_ARCHITECTURES=native", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={LIBRARY_FOLDER}"
        steps = [["cmake", "-S", str(source), "-B", build, *settings], ["cmake", "--build", build, "--parallel"]]
    else:
        flags = "-O3 -std=c++17 -shared -arch=native -Xcompiler=-fPIC,-fvisibility=hidden -Xlinker=--exclude-libs,ALL"
        files = [f"-I{source / 'hardware'}", *map(str, sorted(source.glob("*.cu")))]
        library = str(LIBRARY_FOLDER / "libweaver_cuda.so")
        steps = [["mkdir", "-p", str(LIBRARY_FOLDER)], ["nvcc", *flags.split(), *files, "-o", library]]
    return Command("build the CUDA library", steps, _without_program("nvcc"))


def pytest(name: str, *arguments: str, workers: int = 1) -> Command:
    words = [sys.executable, "-m", "pytest", "-v", "-rN", "--tb=short", "-p", "no:cacheprovider", *arguments]
    if workers > 1 and importlib.util.find_spec("xdist"):  # most of the time goes into compiling Triton kernels
        words += ["-n", str(workers), "--max-worker-restart", "50", "-p", "bench.lost_context"]
    absent = [module for module in ("pytest", "hypothesis") if importlib.util.find_spec(module) is None]
    return Command(name, [words], f"{absent[0]} is not installed" if absent else None, {"OMP_NUM_THREADS": "1"})


def sanitizer(tool: str, backend: str) -> Command:
    only_ours = ["--kernel-name", "kns=weaver"] if tool == "racecheck" else []
    words = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *only_ours, *exercise(backend, "cuda")]
    # With torch's caching allocator, a stray access would land inside one of its large blocks.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    return Command(f"{tool}, {backend}", [words], _without_program("compute-sanitizer"), environment)


def exercise(backend: str, device: str) -> list[str]:
    return [sys.executable, "-m", "bench.exercise", backend, device]


def _without_program(name: str) -> str | None:
    return None if shutil.which(name) else f"{name} is not on the PATH"
