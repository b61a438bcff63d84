"""Train on synthetic traffic for a minute, and time the kernel on this machine.

Nothing is downloaded: a seeded simulator makes the readings.
"""

import argparse
from pathlib import Path

from weaver.cli.shared import add_device_argument
from weaver.data.messages import printable
from weaver.errors import InputError

SENSORS, DAYS = 32, 21
DEFAULT_FOLDER, DATA_FILE = Path("runs/demo"), "synthetic.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", type=Path, default=DEFAULT_FOLDER, help="default: %(default)s")
    parser.add_argument("--epochs", metavar="N", type=int, default=3, help="default: 3")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> None:
    from weaver.benchmarks.measure import quick_speedup
    from weaver.data import simulate_traffic, write_forecast
    from weaver.machine import keep_allocator_warm
    from weaver.training import train
    from weaver.training.folder import RECORD, read_json

    data, record = args.out / DATA_FILE, args.out / RECORD
    # Only an earlier demo is replaced unasked.
    is_demo = data.exists() and record.exists() and Path(read_json(record).get("source") or "").name == DATA_FILE
    if not is_demo and any(path != DEFAULT_FOLDER / DATA_FILE for path in args.out.glob("*")):
        raise InputError(f"{args.out} holds something other than a demo; choose another --out")
    keep_allocator_warm()
    print(f"Synthetic traffic: speeds at {SENSORS} sensors over {DAYS} days, with rush hours, incidents and outages.\n")
    series, _ = simulate_traffic(SENSORS, DAYS)
    write_forecast(data, series.values, series.sensors, series.times)
    trained = train(data, args.out, overwrite=True, device=args.device, epochs=args.epochs, compile=False)
    print(f"\nThe kernel on this machine:\n{quick_speedup(trained.device)}\n")
    folder, data_name = printable(args.out), printable(data)
    print(f"Forecast plot: {printable(args.out / 'forecast.png')}")
    print(f"Next: weaver predict {folder} {data_name}\n      weaver explain {folder}")
