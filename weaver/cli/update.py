"""Train on from a run, with data up to its newest rows.

The new run has a fresh profile, fresh intervals and the data's sensors. The old one is left as it is. By default, an
update takes a quarter of the steps of training afresh, at half the learning rate.
"""

import argparse

from weaver.cli.shared import add_device_argument
from weaver.data import add_read_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from weaver.models import Recipe
    from weaver.training.settings import SHAPE_OF_THE_TASK, RunOptions

    parser.usage = "%(prog)s RUN [DATA] --out NEW [options]"
    parser.add_argument("run", metavar="RUN", help="a folder made by `weaver train` or `weaver update`")
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="readings up to the newest (default: the run's own file)"
    )
    parser.add_argument("--out", metavar="NEW", required=True, help="the new run's folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    add_device_argument(parser)
    training = parser.add_argument_group("training")
    RunOptions.add_flags(training, without=(*SHAPE_OF_THE_TASK, "test"))
    Recipe.add_flags(training, without=("patience",))
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from weaver.machine import keep_allocator_warm
    from weaver.training import update

    flags = {name: value for name, value in vars(args).items() if value is not None}
    del flags["run_command"]
    keep_allocator_warm()
    update(data=flags.pop("data", None), **flags)
