"""The files of a run folder. They are JSON, CSV and safetensors, so reading them runs no code; writes are atomic."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
LOG = "log.csv"
CHECKPOINT = "checkpoint.safetensors"  # only while the run is unfinished
METRICS = "metrics.json"  # written last; it marks the run as finished
PICTURES = ("curves", "horizons", "forecast", "factors", "influences", "dictionary")
DEFAULT_PARENT = Path("runs")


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


def holds_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() and {"format", "model"} <= read_json(folder / RECORD).keys()


def check_free(folder: Path, *, overwrite: bool) -> None:
    """Raises unless a new run may be put there."""
    if holds_run(folder):
        if not overwrite:
            raise InputError(f"{folder} already holds a run: add --resume or --overwrite, or choose another --out")
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a new or empty folder")
    elif taken := [path.name for path in own_files(folder) if path.exists()]:
        raise InputError(f"{folder} holds no run, but has its own {taken[0]}; choose another --out")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder, and keeps other processes from training in it. The lock ends with the process at the latest."""
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is training in {folder}; stop it, or choose another --out") from None
        except OSError:
            pass  # some network file systems cannot lock a folder
        for path in own_files(folder):
            for left_by_a_kill in folder.glob(f".[0-9]*.{path.name}"):
                left_by_a_kill.unlink()
        yield
    finally:
        os.close(descriptor)


def clear(folder: Path) -> None:
    """Removes a run's own files, and no others. The record goes last, so a half-cleared run is still known as one."""
    for path in own_files(folder):
        path.unlink(missing_ok=True)


def own_files(folder: Path) -> list[Path]:
    pictures = [f"{name}.png" for name in PICTURES]
    return [folder / name for name in (CHECKPOINT, WEIGHTS, METRICS, LOG, AVERAGES, *pictures, CONFIG, RECORD)]
