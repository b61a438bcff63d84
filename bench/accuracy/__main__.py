"""Train the runs behind the tables of docs/accuracy.md, and write those tables.

python -m bench.accuracy              every table
python -m bench.accuracy ablations    one of them
python -m bench.accuracy --missing    only the runs that have no figures yet; if there are none, just write the tables
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path

from bench import results
from bench.accuracy.measure import measure
from bench.accuracy.tables import write_docs
from bench.accuracy.trials import TABLES
from bench.jobs import ROOT

RESULTS = results.FOLDER / "accuracy.jsonl"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.accuracy", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("table", nargs="?", choices=list(TABLES), help="by default all")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="runs by name, such as '*-seed0'")
    parser.add_argument("--missing", action="store_true", help="only the runs that have no figures yet")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once (default: 1)")
    parser.add_argument("--threads", type=int, help="of each run; by default the jobs share out the cores")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs" / "accuracy", help="where the run folders go")
    args = parser.parse_args()

    done = {row["name"] for row in results.read(RESULTS)} if args.missing else set()
    wanted = [trial for table, trials in TABLES.items() if args.table in (None, table) for trial in trials]
    trials = [trial for trial in dict.fromkeys(wanted) if trial.name not in done]
    trials = [trial for pattern in args.only for trial in trials if fnmatch(trial.name, pattern)]
    threads = args.threads or max((os.cpu_count() or 1) // args.jobs, 1)
    pool = ThreadPoolExecutor(args.jobs)
    try:
        for finished in as_completed([pool.submit(measure, trial, args.runs, threads) for trial in trials]):
            results.store(RESULTS, finished.result())
    finally:
        pool.shutdown(cancel_futures=True)
    write_docs(results.read(RESULTS))


if __name__ == "__main__":
    main()
