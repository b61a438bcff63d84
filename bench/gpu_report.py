"""Check and time every GPU path, from a checkout, with nothing installed and no network.

The contract suite stops within 8 minutes, and each other part within 5. All output goes to gpu-report.log, and the
figures to gpu.jsonl. The exit status is 1 if a command failed or was cut short.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench import results
from bench.jobs import ROOT

WORKERS = min(os.cpu_count() or 1, 12)
PYTHON = shlex.quote(sys.executable)
STRICT_PYTHON = f"{PYTHON} -W error:weaver:RuntimeWarning"  # a kernel that fails its first-use trial only warns
BUILD = (
    "cmake -S csrc/cuda -B build/gpu-report -DCMAKE_CUDA_ARCHITECTURES=native"
    ' -DCMAKE_LIBRARY_OUTPUT_DIRECTORY="$PWD/kernels/weaver_kernels/lib" && cmake --build build/gpu-report --parallel'
)
PYTEST = f"OMP_NUM_THREADS=1 {PYTHON} -m pytest -q --tb=short -p no:cacheprovider"
XDIST = f"-n {WORKERS} --max-worker-restart 50 -p bench.lost_context"
CHECK = f"{PYTHON} -m weaver check --backend"
# With torch's caching allocator, a stray access would land inside one of its large blocks.
SANITIZER = "PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1"


class Stage(NamedTuple):
    until: float  # seconds into its part
    commands: list[str]  # for the shell; they run side by side


def plan(folder: Path, *, rehearse: bool) -> dict[str, list[Stage]]:
    """A rehearsal has the same stages on the CPU, with tiny cases and a few of the tests."""
    grid = "--grid rehearsal --seconds 0 --no-compile" if rehearse else "--grid gpu --seconds 0.3"
    bench = f"{STRICT_PYTHON} -m bench {grid} --limit 150 --results {shlex.quote(str(folder / 'gpu.jsonl'))}"
    train = f'{STRICT_PYTHON} -m weaver demo --epochs 1 --out "$(mktemp -d)"'

    def timed(group: str, *beside: str) -> list[Stage]:
        return [Stage(170, [f"{bench} warm {group} --jobs {WORKERS}", *beside]), Stage(290, [f"{bench} run {group}"])]

    if rehearse:
        headline, contract = [train], [f"{PYTEST} tests/contract --backends torch -k empty", f"{CHECK} cpu"]
        faults = [f"{PYTEST} tests/gpu"]
    else:
        headline = [f"{train} --device cuda", BUILD]
        contract = [f"{PYTEST} {XDIST} tests/contract --device cuda --backends {name}" for name in ("triton", "cuda")]
        faults = [
            f"{PYTEST} {XDIST} tests/gpu",
            *(f"{SANITIZER} --tool memcheck {CHECK} {name}" for name in ("triton", "cuda")),
            f"{SANITIZER} --tool racecheck --kernel-name kns=weaver {CHECK} cuda",
        ]
    built = [] if rehearse else [Stage(120, [BUILD])]  # it takes no time once the first part has run
    return {
        "headline": timed("headline", *headline),
        "contract": [*built, Stage(470, contract)],
        "faults": [*built, Stage(290, faults)],
        "sweep": built + timed("sweep"),
        "models": timed("models"),
    }


def run_command(command: str, seconds: float, log: Path) -> bool:
    """Whether it succeeded. `timeout` ends its compilers and workers too."""
    words = ["timeout", "--kill-after=3", f"{max(seconds, 0.1):.1f}", "sh", "-c", command]
    folders = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]))
    # The workers already fill the cores, so each compiles on one.
    environment = os.environ | {"PYTHONPATH": folders, "PYTHONUNBUFFERED": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    done = subprocess.run(words, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    outcome = {0: "passed", 124: "CUT SHORT"}.get(done.returncode, f"FAILED with status {done.returncode}")
    with log.open("ab") as file:
        file.write(f"$ {command}\n".encode() + done.stdout + f"{outcome}\n\n".encode())
    print(f"{outcome}: {command}", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of headline, contract, faults, sweep and models; by default all")
    parser.add_argument("--out", type=Path, help="the folder for gpu.jsonl and the log; by default bench/results")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at tiny sizes, into a temporary folder")
    args = parser.parse_args()

    folder = (args.out or (Path(tempfile.mkdtemp()) if args.rehearse else results.FOLDER)).resolve()
    parts = plan(folder, rehearse=args.rehearse)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    if args.rehearse and folder == results.FOLDER.resolve():
        parser.error("a rehearsal's rows do not belong among the results")
    finds_gpu = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not args.rehearse and subprocess.run(finds_gpu).returncode:
        parser.error("this Python's torch finds no GPU; --rehearse tries the script on the CPU")
    folder.mkdir(parents=True, exist_ok=True)

    passed = []
    for name in args.parts or parts:
        print(f"== {name}", flush=True)
        start = time.monotonic()
        for until, commands in parts[name]:
            seconds = start + until - time.monotonic()
            with ThreadPoolExecutor(len(commands)) as pool:
                passed += [
                    pool.submit(run_command, command, seconds, folder / "gpu-report.log") for command in commands
                ]
    print(f"See gpu-report.log and gpu.jsonl in {folder}")
    return not all(future.result() for future in passed)


if __name__ == "__main__":
    raise SystemExit(main())
