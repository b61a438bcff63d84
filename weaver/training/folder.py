"""The files of a run folder. They are JSON, CSV and safetensors, so reading them runs no code; writes are atomic."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from weaver.data.write import atomic_path
from weaver.errors import InputError

RECORD = "run.json"  # written first; it marks the folder as a run
CONFIG = "config.json"
AVERAGES = "averages.safetensors"
WEIGHTS = "model.safetensors"
INTERVALS = "intervals.safetensors"
LOG = "log.csv"
CHECKPOINT = "checkpoint.safetensors"  # only while the run is unfinished
METRICS = "metrics.json"  # written last; it marks the run as finished
PICTURES = ("curves", "horizons", "forecast", "factors", "influences", "dictionary", "explained")
REPLACEMENT = ".weaver-next"  # a subfolder, for the run that will take this one's place once it has finished


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object")
    return content


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    write_bytes(path, save({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and their metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def holds_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() and {"format", "model"} <= read_json(folder / RECORD).keys()


def in_force(folder: Path) -> Path:
    """Where the folder's run lies: in the replacement, from the moment that it finishes until it has moved up."""
    replacement = folder / REPLACEMENT
    return replacement if (replacement / METRICS).exists() and (replacement / RECORD).exists() else folder


def own_files(folder: Path) -> list[Path]:
    pictures = [f"{name}.png" for name in PICTURES]
    return [
        folder / name for name in (CHECKPOINT, WEIGHTS, INTERVALS, METRICS, LOG, AVERAGES, *pictures, CONFIG, RECORD)
    ]
