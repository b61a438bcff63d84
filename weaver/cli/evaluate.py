"""Score a run beside the baselines, on windows that it never saw.

Without DATA these are the run's test windows. In other data they are the windows outside the period that the run was
trained and validated on.
"""

import argparse

from weaver.cli.shared import add_run_arguments, open_run
from weaver.data.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [DATA] [--missing SHARE] [options]"
    add_run_arguments(parser, "readings to score on (default: those the run was trained on)")
    parser.add_argument("--part", choices=("test", "validation", "all"), default="test", help="which windows to score")
    parser.add_argument(
        "--missing", type=float, default=0.0, metavar="SHARE", help="knock out this share of the inputs, such as 0.3"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="decides which inputs those are")
    parser.add_argument("--batch-size", type=int, metavar="N", help="windows at a time; the scores do not depend on it")
    parser.add_argument("--interval", type=float, metavar="SHARE", help="also score the intervals, such as 0.9")
    parser.add_argument("--out", metavar="FILE", help="write the scores as JSON")
    parser.add_argument("--forecasts", metavar="FILE", help="write each forecast and its truth: .csv, .tsv or .parquet")
    parser.add_argument("--by-sensor", metavar="FILE", help="write each sensor's scores: .csv, .tsv or .parquet")


def run(args: argparse.Namespace) -> None:
    from weaver.training.report import interval_line, score_table

    files = {name: getattr(args, name) for name in ("out", "forecasts", "by_sensor")}
    how = {name: getattr(args, name) for name in ("part", "missing", "seed", "batch_size", "interval")}
    with open_run(args) as (trained, common):
        scores = trained.evaluate(progress=True, **how, **files, **common)
    windows = f"all {scores['windows']:,}" if args.part == "all" else f"{scores['windows']:,} {args.part}"
    print(f"scores on {windows} windows" + (f", with {args.missing:.0%} of inputs knocked out" if args.missing else ""))
    print(score_table({trained.model.name: scores, **scores["baselines"]}))
    print(printable(scores["verdict"]))
    if args.interval is not None:
        print(interval_line(scores["interval"]))
    for name in filter(None, files.values()):
        print(f"wrote {printable(name)}")
