"""What the commands that use a run have in common."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from weaver.data import ReadOptions, add_read_arguments
from weaver.data.messages import printable
from weaver.errors import DataNote

if TYPE_CHECKING:
    from weaver.training import Run


def add_device_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")


def add_run_arguments(parser: argparse.ArgumentParser, data_help: str, *, data_required: bool = False) -> None:
    parser.add_argument("run", metavar="RUN", help="a folder made by `weaver train`")
    parser.add_argument("data", metavar="DATA", nargs=None if data_required else "?", help=data_help)
    parser.add_argument("--holidays", metavar="REGION", help="more holidays: a region, a file of dates, or DATE,DATE")
    parser.add_argument("--no-guard", dest="guard", action="store_false", help="believe implausible readings too")
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that this command did not write")
    add_device_argument(parser)
    add_read_arguments(parser)


@contextmanager
def open_run(args: argparse.Namespace) -> Iterator[tuple["Run", dict[str, Any]]]:
    """The run, and the keywords that all its methods take. Within the block, their warnings are printed as notes."""
    from weaver.machine import keep_allocator_warm
    from weaver.training import load_run

    run = load_run(args.run, device=args.device)
    keep_allocator_warm()
    common = {name: getattr(args, name) for name in ("data", "holidays", "guard", "overwrite")}
    with warnings.catch_warnings(action="always", category=DataNote):
        warnings.showwarning = lambda message, *_: print(f"note: {printable(message)}", file=sys.stderr)
        yield run, common | ReadOptions.from_dict(vars(args)).to_dict()
