"""Train a forecaster on a series, and score it beside simple baselines.

weaver train export.csv                       your own data, with defaults
weaver train pems08                           a benchmark, downloaded once
weaver train pems08 --model ieeaformer
weaver train --resume --out runs/my-run       go on after Ctrl-C or a kill
torchrun --nproc-per-node 4 -m weaver train pems08
"""

import argparse
import inspect
import json
from typing import Any

from weaver.cli.shared import add_device_argument
from weaver.data import add_read_arguments
from weaver.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from weaver.models import MODELS, Recipe
    from weaver.training.settings import RunOptions

    parser.usage = "%(prog)s DATA [--out RUN] [--epochs N] [options]"
    parser.add_argument("data", metavar="DATA", nargs="?", help="a file, a folder of files, or a preset's name")
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in that folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument("--config", metavar="FILE", help="settings in TOML or JSON, which flags override")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", help="any setting, such as dropout=0.2")
    parser.add_argument("--no-pictures", dest="pictures", action="store_false", default=None, help="draw nothing")
    add_device_argument(parser)
    RunOptions.add_flags(parser.add_argument_group("the run"))
    Recipe.add_flags(parser.add_argument_group("training (defaults follow the model and the size of the data)"))
    for name, model in MODELS.items():  # two models may share a flag, such as --heads
        model.config_type.add_flags(parser.add_argument_group(f"the model {name}", conflict_handler="resolve"))
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from weaver.machine import keep_allocator_warm
    from weaver.training import train

    flags = {name: value for name, value in vars(args).items() if value is not None}
    del flags["run_command"]
    assigned = dict(map(_assignment, flags.pop("set", [])))
    if misplaced := sorted(assigned.keys() & (inspect.signature(train).parameters.keys() - {"data"})):
        raise InputError(f"--set does not take {misplaced[0]}; see `weaver train --help`")
    keep_allocator_warm()
    train(**assigned | flags)


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, such as dropout=0.2, not {text!r}")
    name = name.strip().replace("-", "_")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value
