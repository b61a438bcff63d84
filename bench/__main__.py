"""Run the benchmarks, or write the docs' tables from the results.

python -m bench list
python -m bench warm                  fill torch.compile's cache, which may share the machine
python -m bench run headline          a group
python -m bench run 'masked-n883-*'   cases, by name
python -m bench compare CHECKOUT      the operators' times here and in another checkout
python -m bench host                  the Python time and the launches of the GPU backends
python -m bench report                write the docs, and list the missed targets
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import gpu_grid, grid, results, targets
from bench.compare import compare
from bench.jobs import Job
from bench.runner import run_jobs
from weaver.benchmarks.case import Effort

GRIDS = {"cpu": grid.GRID, "gpu": gpu_grid.GRID, "rehearsal": gpu_grid.REHEARSAL}


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("action", choices=("list", "warm", "run", "compare", "host", "report"))
    parser.add_argument("patterns", nargs="*", help="groups or case names, with * and ?; by default all")
    parser.add_argument("--grid", choices=GRIDS, default="cpu", help="rehearsal: the GPU's cases, tiny and on the CPU")
    parser.add_argument("--results", type=Path, help="by default bench/results/GRID.jsonl")
    parser.add_argument("--jobs", type=int, default=1, help="cases that `warm` compiles side by side")
    parser.add_argument("--seconds", type=float, default=Effort.seconds, help="of timing per case")
    parser.add_argument("--limit", type=float, default=1800, help="seconds after which a case is stopped")
    parser.add_argument("--missing", action="store_true", help="only the cases that have no figures yet")
    parser.add_argument("--no-compile", action="store_true", help="for a trial: leave out all that is compiled")
    args = parser.parse_intermixed_args()
    args.results = args.results or results.FOLDER / f"{args.grid}.jsonl"

    if args.action == "report":
        from bench.report import write_docs

        write_docs(args.results, results.FOLDER / "gpu.jsonl")
    elif args.action == "host":
        from bench.host import report_host

        report_host(args.patterns, args.seconds)
    elif args.action == "compare":
        if not args.patterns:
            parser.error("compare needs the folder of another checkout")
        compare(grid.select(args.patterns[1:]), Path(args.patterns[0]), args.seconds)
    elif args.action == "list":
        print("\n".join(f"{job.group:<11}{job.case.name}" for job in grid.select(args.patterns, GRIDS[args.grid])))
    elif args.no_compile and args.results.resolve().parent == results.FOLDER.resolve():
        parser.error("without the compiled peers the ratios flatter Weaver; give such a trial its own --results")
    else:
        return _run(args)
    return 0


def _run(args: argparse.Namespace) -> bool:
    """Whether any case failed."""
    effort = Effort(args.seconds, compile=not args.no_compile, warm=args.action == "warm")
    done = {row["name"] for row in results.read(args.results) if "machine" in row} if args.missing else ()
    queue = iter([job for job in grid.select(args.patterns, GRIDS[args.grid]) if job.case.name not in done])

    def work(jobs: Iterator[Job]) -> bool:
        failed = False
        for job, result in run_jobs(jobs, "cuda" if args.grid == "gpu" else "cpu", effort, args.limit):
            print(result, *targets.of(job, result), sep="\n  ", flush=True)
            failed |= bool(result.error)
            if not effort.warm:
                results.store(args.results, result.to_json())
        return failed

    if not effort.warm:
        return work(queue)
    with ThreadPoolExecutor(args.jobs) as pool:
        return any(list(pool.map(work, [queue] * args.jobs)))


if __name__ == "__main__":
    raise SystemExit(int(main()))
