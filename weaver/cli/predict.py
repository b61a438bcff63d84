"""Forecast the steps after the end of a series.

The forecast is a table in real units, with the time first and a column for each sensor id.
"""

import argparse
import warnings
from pathlib import Path

from weaver.cli.shared import add_run_arguments, check_output, note, open_run
from weaver.data.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN DATA [--out FILE] [options]"
    add_run_arguments(parser, "recent readings of the run's sensors, in any order", data_required=True)
    parser.add_argument("--out", metavar="FILE", type=Path, help="a .csv, .tsv or .parquet file (default: print it)")


def run(args: argparse.Namespace) -> None:
    from weaver.data import write_forecast

    trained, series = open_run(args)
    if args.out is not None:
        check_output(args.out, trained, args.data)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: note(message)
        forecast = trained.predict(series)
    if args.out is None:
        print(forecast.rename(columns=printable).to_string(max_cols=12, float_format="{:.4g}".format))
        return
    write_forecast(args.out, forecast.to_numpy(), series.sensors, series.future_times(len(forecast)))
    span = f"{forecast.index[0]} to {forecast.index[-1]}"
    print(f"wrote {printable(args.out)}: {len(forecast)} steps ({span}) for {len(series.sensors):,} sensors")
