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
from weaver.models.config import CONFIGS

ABLATIONS = {
    "attention": ("attention", "Weaver without attention"),
    "dictionary": ("dictionary", "Weaver without its phase dictionary"),
    "profile": ("profile", "Weaver without the weekly profile of the training span"),
    "embeddings": ("use_embeddings", "IEEAFormer without its time and learned embeddings"),
    "convolution": ("use_convolution", "IEEAFormer without its temporal convolution"),
    "masks": ("use_masks", "IEEAFormer without its spatial masks"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DATA [--out RUN] [--epochs N] [options]"
    parser.add_argument("data", metavar="DATA", nargs="?", help="a file, a folder of files, or a preset's name")
    parser.add_argument("--out", metavar="RUN", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in that folder")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument("--config", metavar="FILE", help="settings in TOML or JSON, which flags override")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", help="any setting, such as dropout=0.2")

    model = parser.add_argument_group("the model")
    model.add_argument("--model", choices=list(CONFIGS), help="default: weaver")
    model.add_argument("--history", type=int, metavar="STEPS", help="steps in (default: 12)")
    model.add_argument("--horizon", type=int, metavar="STEPS", help="steps out (default: 12)")
    model.add_argument(
        "--graph",
        metavar="FILE",
        help="the road graph, which IEEAFormer needs and Weaver's spatial factor is then restricted to; "
        "or `road` for the preset's; for Weaver also `correlation` (its default, found in the data) or `none`",
    )
    model.add_argument("--score", choices=("tanimoto", "softmax", "cosine", "dot"), help="Weaver's attention score")
    model.add_argument("--heads", type=int, metavar="N", help="Weaver's attention heads")
    for flag, (setting, description) in ABLATIONS.items():
        model.add_argument(f"--no-{flag}", dest=setting, action="store_false", default=None, help=description)

    training = parser.add_argument_group("training (defaults follow the model and the size of the data)")
    training.add_argument("--epochs", type=int, metavar="N")
    training.add_argument("--seed", type=int, metavar="S", help="default: 0")
    training.add_argument("--batch-size", type=int, metavar="N", help="windows per step, over all processes")
    training.add_argument("--learning-rate", type=float, metavar="RATE")
    training.add_argument("--patience", type=int, metavar="N", help="stop after N epochs without a better validation")
    training.add_argument("--max-batches", type=int, metavar="N", help="cut each epoch short, for a quick trial")
    training.add_argument(
        "--no-test", dest="test", action="store_false", default=None, help="score the validation windows only"
    )
    training.add_argument("--no-pictures", dest="pictures", action="store_false", default=None, help="draw nothing")
    add_device_argument(training)
    training.add_argument("--precision", choices=("bfloat16", "float32"), help="default: bfloat16 where it is native")
    training.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, help="default: where the run is long enough to repay it"
    )
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from weaver.machine import keep_allocator_warm
    from weaver.training import train

    flags = {name: value for name, value in vars(args).items() if value is not None}
    del flags["run_command"]
    assigned = dict(map(_assignment, flags.pop("set", [])))
    if misplaced := sorted(assigned.keys() & inspect.signature(train).parameters.keys()):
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
