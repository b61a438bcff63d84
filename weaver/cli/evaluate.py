"""Score a run beside the baselines, on windows that it never saw.

Without DATA these are the run's test windows. In other data they are the windows outside the period that the run was
trained and validated on.
"""

import argparse
from pathlib import Path

from weaver.cli.shared import add_run_arguments, check_output, open_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [DATA] [--missing SHARE] [options]"
    add_run_arguments(parser, "readings to score on (default: those the run was trained on)")
    parser.add_argument("--part", choices=("test", "validation", "all"), default="test", help="which windows to score")
    parser.add_argument(
        "--missing", type=float, default=0.0, metavar="SHARE", help="knock out this share of the inputs, such as 0.3"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="decides which inputs those are")
    parser.add_argument("--batch-size", type=int, metavar="N", help="windows at a time; the scores do not depend on it")
    parser.add_argument("--out", metavar="FILE", type=Path, help="also write the scores as JSON")


def run(args: argparse.Namespace) -> None:
    from weaver.training.folder import write_json
    from weaver.training.report import score_table

    trained, series = open_run(args)
    if args.out is not None:
        check_output(args.out, trained, args.data)
    scores = trained.evaluate(
        series, part=args.part, missing=args.missing, seed=args.seed, batch_size=args.batch_size, progress=True
    )
    windows = f"all {scores['windows']:,}" if args.part == "all" else f"{scores['windows']:,} {args.part}"
    print(f"scores on {windows} windows" + (f", with {args.missing:.0%} of inputs knocked out" if args.missing else ""))
    print(score_table({trained.model.name: scores, **scores["baselines"]}))
    if args.out is not None:
        write_json(args.out, scores)
