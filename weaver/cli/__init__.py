"""Fused spatiotemporal attention for PyTorch, with two traffic forecasters."""

# Each command is a module of this package with `add_arguments(parser)` and `run(args)`. Its docstring is its help.
# It imports torch, pandas and the like inside those, so that `weaver --help` answers at once.

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from weaver.errors import InputError, memory_advice
from weaver.threads import spin_briefly

COMMANDS = ("train", "predict", "evaluate", "explain", "update", "inspect", "demo", "info", "check", "bench")
TRAIN_EXTRA_MODULES = frozenset(
    {
        "dtaidistance",
        "h5py",
        "holidays",
        "lightning",
        "matplotlib",
        "pandas",
        "platformdirs",
        "pyarrow",
        "python_calamine",
        "safetensors",
        "scipy",
        "tqdm",
    }
)
INTERRUPTED = 130  # the shell's status for SIGINT


def build_parser(command: str) -> argparse.ArgumentParser:
    """It knows the arguments of `command` alone. If that is no command, it lists them all."""
    parser = argparse.ArgumentParser(prog="weaver", description=__doc__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [command] if command in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == command:
            module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a sensor id may not fit the terminal's encoding
    if words[0] in ("train", "update", "demo"):
        spin_briefly()
    try:
        args = build_parser(words[0]).parse_args(words)
        with memory_advice("use less data, or a machine with more"):
            args.run_command(args)
    except InputError as error:
        return _stop(f"error: {error}")
    except OSError as error:
        return _stop(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TRAIN_EXTRA_MODULES:
            raise
        return _stop(f"error: {error.name} is missing; in Weaver's source folder, run: pip install '.[train]'")
    except KeyboardInterrupt as interrupt:
        return _stop(" ".join(["interrupted.", *getattr(interrupt, "__notes__", [])]), INTERRUPTED)
    return 0


def _stop(message: str, status: int = 1) -> int:
    # Messages quote users' files, whose control characters must not reach the terminal.
    line = "".join(char if char.isprintable() else " " for char in message)
    print(f"weaver: {line}", file=sys.stderr)
    return status
