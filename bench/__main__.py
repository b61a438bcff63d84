"""Run the CPU grid, or write the docs' tables from its results.

python -m bench list
python -m bench warm                  fill torch.compile's cache, which may share the machine
python -m bench run headline          a group
python -m bench run 'masked-n883-*'   cases, by name
python -m bench report
"""

import argparse
from pathlib import Path

from bench import grid, results
from bench.jobs import Options
from bench.runner import run_jobs, show


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("action", choices=("list", "warm", "run", "report"))
    parser.add_argument("patterns", nargs="*", help="groups or case names, with * and ?; by default all")
    parser.add_argument("--results", type=Path, default=results.FOLDER / "cpu.jsonl")
    parser.add_argument("--seconds", type=float, default=Options.seconds, help="of timing per case")
    parser.add_argument("--limit", type=float, default=1800, help="seconds after which a case is stopped")
    parser.add_argument("--missing", action="store_true", help="only the cases that have no figures yet")
    parser.add_argument("--no-compile", action="store_true", help="for a trial: leave out all that is compiled")
    args = parser.parse_intermixed_args()

    if args.action == "report":
        from bench.report import write_docs

        write_docs(results.read(args.results), results.read(results.FOLDER / "gpu.jsonl"))
        return 0
    measured = {row["name"] for row in results.read(args.results) if "machine" in row} if args.missing else ()
    jobs = [job for job in grid.select(args.patterns) if job.name not in measured]
    if args.action == "list":
        print("\n".join(f"{job.group:<11}{job.name}" for job in jobs))
        return 0
    if args.no_compile and args.results.resolve().parent == results.FOLDER.resolve():
        parser.error("without the compiled peers the ratios flatter Weaver; give such a trial its own --results")
    options = Options(seconds=args.seconds, compile=not args.no_compile, warm=args.action == "warm")
    failed = False
    for row in run_jobs(
        [j for j in jobs if not options.warm or j.kind != "footprint"], options, case_seconds=args.limit
    ):
        show(row)
        failed |= "error" in row
        if not options.warm:
            results.store(args.results, row)
    return failed


if __name__ == "__main__":
    raise SystemExit(int(main()))
