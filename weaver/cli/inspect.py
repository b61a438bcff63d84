"""Show what is read from a data file: its times, gaps, dead sensors and split."""

import argparse
from typing import TYPE_CHECKING

from weaver.data import ReadOptions, add_read_arguments

if TYPE_CHECKING:
    from weaver.data import Series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, a folder of files, or a preset's name")
    parser.add_argument("--history", type=int, default=12, metavar="STEPS", help="input steps per window (default: 12)")
    parser.add_argument("--horizon", type=int, default=12, metavar="STEPS", help="steps to forecast (default: 12)")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from weaver.data import read_series
    from weaver.data.report import details

    series = read_series(args.data, ReadOptions.from_dict(vars(args)))
    print("\n".join([*describe(series), *details(series, args.history, args.horizon)]))


def describe(series: "Series") -> list[str]:
    """A few lines on what was read and how, safe to print."""
    from weaver.data.report import overview

    return overview(series)
