"""Draw what lies behind one of Weaver's forecasts.

The pictures show each head's signed temporal and spatial maps, the strongest (lag, sensor) influences on one sensor,
and each sensor's use of the phase dictionary.
"""

import argparse
from pathlib import Path

from weaver.cli.shared import add_run_arguments, open_run
from weaver.data.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN [DATA] [--sensor ID] [--at TIME] [options]"
    add_run_arguments(parser, "readings to take the inputs from (default: those the run was trained on)")
    parser.add_argument("--sensor", metavar="ID", help="whose influences to show (default: the one changing fastest)")
    parser.add_argument("--at", metavar="TIME", help="the last input step (default: a recent moment of fast change)")
    parser.add_argument("--out", metavar="FOLDER", type=Path, help="where the pictures go (default: the run folder)")


def run(args: argparse.Namespace) -> None:
    with open_run(args) as (trained, common):
        explanation = trained.explain(sensor=args.sensor, at=args.at, **common)
    paths = trained.draw(explanation, args.out or trained.folder, overwrite=args.overwrite)
    if explanation.influence is not None:
        table = explanation.strongest()
        table["sensor"] = table["sensor"].map(printable)
        sensor = printable(explanation.sensors[explanation.sensor])
        print(f"strongest influences on sensor {sensor} at {explanation.moment}")
        print(table.to_string(index=False, float_format="{:.4f}".format))
    for path in paths:
        print(f"wrote {printable(path)}")
