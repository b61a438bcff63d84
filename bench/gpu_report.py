"""Check and time every GPU path, from a checkout, with nothing installed and no network.

It needs torch, numpy and Triton. Without nvcc the cuda backend is left out; without pytest or hypothesis, the test
suites; without compute-sanitizer, its checks; without Lightning, pandas or scipy, the models. Each is recorded as not
run. Every part takes under 8 minutes, the first under 5, and all together under 20. The exit status is 1 if anything
failed or was cut short.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench import gpu_plan, results
from bench.jobs import ROOT, Options, Row
from bench.runner import run_jobs, show

CASE_SECONDS = 150


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of headline, contract, faults, sweep and models; by default all")
    parser.add_argument("--out", type=Path, help="the folder for gpu.jsonl and the log; by default bench/results")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at tiny sizes, into a temporary folder")
    args = parser.parse_args(argv)

    parts = gpu_plan.rehearsal() if args.rehearse else gpu_plan.plan()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(parts)}")
    parts = {name: part for name, part in parts.items() if name in args.parts or not args.parts}
    folder = args.out or (Path(tempfile.mkdtemp()) if args.rehearse else results.FOLDER)
    if args.rehearse and folder.resolve() == results.FOLDER.resolve():
        parser.error("a rehearsal's rows do not belong among the results")
    folder.mkdir(parents=True, exist_ok=True)

    end = time.monotonic() + sum(part.seconds for part in gpu_plan.plan().values())
    _prepare_environment(rehearse=args.rehearse)
    options = Options("cpu", seconds=0, compile=False) if args.rehearse else Options("cuda", seconds=0.5)
    rows = []
    for name, part in list(parts.items()):
        del parts[name]
        deadline = min(time.monotonic() + part.most_seconds, end - sum(later.seconds for later in parts.values()))
        print(f"== {name}: at most {deadline - time.monotonic():.0f} s", flush=True)
        for row in _run_part(part, options, deadline, folder):
            show(row)
            results.store(folder / "gpu.jsonl", row)
            rows.append(row)

    unfinished = [row for row in rows if "error" in row or "skipped" in row]
    print(f"== {len(rows) - len(unfinished)} of {len(rows)} done; see {folder / 'gpu.jsonl'}")
    print("".join(f"{row['name']}: {row.get('error') or row['skipped']}\n" for row in unfinished), end="")
    return int(any("error" in row or "time limit" in row["skipped"] for row in unfinished))


def _run_part(part: gpu_plan.Part, options: Options, deadline: float, folder: Path) -> Iterator[Row]:
    for command in part.commands:
        yield command.run(deadline, folder)
    yield from run_jobs(part.jobs, options, case_seconds=CASE_SECONDS, deadline=deadline)


def _prepare_environment(*, rehearse: bool) -> None:
    """Lets the workers and the test suites import the checkout."""
    folders = [str(ROOT), str(ROOT / "kernels")]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    if rehearse:
        os.environ["TRITON_INTERPRET"] = "1"
    elif subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode:
        raise SystemExit("this Python's torch finds no GPU; --rehearse tries the script on the CPU")


if __name__ == "__main__":
    raise SystemExit(main())
