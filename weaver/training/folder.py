"""The files of a run folder. They are JSON, CSV and safetensors, so reading them runs no code; writes are atomic."""

import itertools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from weaver.data.write import atomic_path
from weaver.errors import InputError

RECORD = "run.json"  # written first; it marks the folder as a run
CONFIG = "config.json"
AVERAGES = "averages.safetensors"
WEIGHTS = "model.safetensors"
LOG = "log.csv"
CHECKPOINT = "checkpoint.safetensors"  # only while the run is unfinished
METRICS = "metrics.json"  # written last; it marks the run as finished
PICTURES = ("curves", "horizons", "forecast", "factors", "influences", "dictionary")
DEFAULT_PARENT = Path("runs")


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged: it holds no JSON object")
    return content


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic_path(path) as temporary:
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary, metadata)
        except SafetensorError as error:  # how the library reports a full disk
            raise OSError(f"{path} could not be written: {error}") from None


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and their metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def default_folder(data: str | None, model: str, *, latest: bool) -> Path:
    """runs/NAME-MODEL, then runs/NAME-MODEL-2 and so on: the first that is free, or the `latest` that is not."""
    stem = re.sub(r"[^\w-]+", "_", Path(data or "series").name.partition(".")[0].lower()) or "series"
    previous = None
    for number in itertools.count(1):
        folder = DEFAULT_PARENT / (f"{stem}-{model}" + (f"-{number}" if number > 1 else ""))
        if not folder.exists():
            break
        previous = folder
    return previous if latest and previous else folder


def check_free(folder: Path, *, overwrite: bool) -> None:
    """Raises unless a new run may be put there."""
    if (folder / RECORD).exists():
        if not overwrite:
            raise InputError(f"{folder} already holds a run: add --resume or --overwrite, or choose another --out")
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a new or empty folder")
    elif taken := [path.name for path in own_files(folder) if path.exists()]:
        raise InputError(f"{folder} holds no run, but has its own {taken[0]}; choose another --out")


def clear(folder: Path) -> None:
    """Removes a run's own files, and no others. The record goes last, so a half-cleared run is still known as one."""
    for path in own_files(folder):
        path.unlink(missing_ok=True)


def own_files(folder: Path) -> list[Path]:
    pictures = [f"{name}.png" for name in PICTURES]
    return [folder / name for name in (CHECKPOINT, WEIGHTS, METRICS, LOG, AVERAGES, *pictures, CONFIG, RECORD)]
