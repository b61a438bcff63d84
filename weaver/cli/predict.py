"""Forecast the steps after the end of a series.

The forecast is a table in real units, with the time first and a column for each sensor id. With --interval it
has a row for each time and sensor: time, sensor, forecast, lower, upper.
"""

import argparse

from weaver.cli.shared import add_run_arguments, open_run
from weaver.data.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN DATA [--out FILE] [options]"
    add_run_arguments(parser, "recent readings of the run's sensors, in any order", data_required=True)
    parser.add_argument("--out", metavar="FILE", help="a .csv, .tsv or .parquet file (default: print it)")
    parser.add_argument("--interval", type=float, metavar="SHARE", help="add bounds that hold this share, such as 0.9")
    parser.add_argument("--at", metavar="TIME", help="forecast from this past moment (default: the last row)")
    parser.add_argument("--plot", metavar="FILE", help="draw recent readings and the forecast: .png, .svg or .pdf")
    parser.add_argument("--sensor", metavar="ID", action="append", help="a sensor to draw; repeat it for several")


def run(args: argparse.Namespace) -> None:
    with open_run(args) as (trained, common):
        files = {"out": args.out, "plot": args.plot}
        forecast = trained.predict(at=args.at, interval=args.interval, sensors=args.sensor, **files, **common)
    if args.out is not None:
        times = forecast.index if args.interval is None else forecast.iloc[:, 0].array
        steps, sensors = trained.model.task.horizon, len(trained.record.sensors)
        print(f"wrote {printable(args.out)}: {steps} steps ({times[0]} to {times[-1]}) for {sensors:,} sensors")
    elif args.interval is None:
        print(forecast.rename(columns=printable).to_string(max_cols=12, float_format="{:.4g}".format))
    else:
        shown = forecast.assign(sensor=forecast["sensor"].map(printable))
        print(shown.to_string(index=False, max_rows=60, float_format="{:.4g}".format))
    if args.plot is not None:
        print(f"wrote {printable(args.plot)}")
