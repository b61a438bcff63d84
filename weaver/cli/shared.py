"""What the commands that use a run have in common."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from weaver.data import ReadOptions, add_read_arguments
from weaver.data.messages import printable
from weaver.errors import InputError

if TYPE_CHECKING:
    from weaver.data import Series
    from weaver.training import Run


def add_device_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def add_run_arguments(parser: argparse.ArgumentParser, data_help: str, *, data_required: bool = False) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder made by `weaver train`")
    parser.add_argument("data", metavar="DATA", nargs=None if data_required else "?", help=data_help)
    add_device_argument(parser)
    add_read_arguments(parser)


def open_run(args: argparse.Namespace) -> tuple["Run", "Series"]:
    """The run and the data that the arguments name."""
    from weaver.machine import keep_allocator_warm
    from weaver.training import load_run

    run = load_run(args.run, device=args.device)
    if not run.finished:
        note(f"{args.run} is unfinished, so this is its best epoch so far")
    series = run.read(args.data, **ReadOptions.from_dict(vars(args)).to_dict())
    for line in series.notes:
        note(line)
    keep_allocator_warm()
    return run, series


def note(text: object) -> None:
    print(f"note: {printable(text)}", file=sys.stderr)


def check_output(out: Path, run: "Run", data: str | None) -> None:
    """Raises if writing `out` would change the data, the training data or the run."""
    from weaver.training.folder import own_files

    for source in (Path(name) for name in (data, run.record.source) if name):
        if source.is_dir() and source.resolve() == out.resolve().parent:
            raise InputError(f"{out} would be read as one of the data files in {source}; choose another --out")
        if source.exists() and out.exists() and source.samefile(out):
            raise InputError(f"{out} holds the readings themselves; choose another --out")
    if out.resolve() in (path.resolve() for path in own_files(run.folder)):
        raise InputError(f"{out} is part of the run; choose another --out")
