"""Where a new run goes, and how it takes an old one's place without a moment at which neither is whole."""

import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from weaver.errors import InputError
from weaver.training.folder import RECORD, REPLACEMENT, holds_run, in_force, own_files, write_bytes
from weaver.training.record import Record
from weaver.training.scoring import NonFiniteForecast

DEFAULT_PARENT = Path("runs")


def default_folder(data: str | None, model: str, reuse: Callable[[Record], bool] | None = None) -> Path:
    """Of runs/NAME-MODEL, runs/NAME-MODEL-2 and so on, the last whose run passes `reuse`, or else a new one."""
    stem = re.sub(r"[^\w-]+", "_", Path(data or "series").name.partition(".")[0].lower()) or "series"
    pattern = re.compile(re.escape(f"{stem}-{model}") + r"(?:-(\d+))?")
    taken = {int(found[1] or 1): path for path in DEFAULT_PARENT.glob("*") if (found := pattern.fullmatch(path.name))}
    for number in sorted(taken, reverse=True):
        with suppress(InputError):  # it is no run, or a damaged one
            if reuse is not None and reuse(Record.load(in_force(taken[number]))):
                return taken[number]
    number = next(number for number in itertools.count(1) if number not in taken)
    return DEFAULT_PARENT / (f"{stem}-{model}" + (f"-{number}" if number > 1 else ""))


def latest_begun(folder: Path) -> Path:
    """Where the training that `--resume` continues lies."""
    return folder / REPLACEMENT if holds_run(folder / REPLACEMENT) else folder


def check_free(folder: Path, *, overwrite: bool, advice: str = "--resume or --overwrite") -> None:
    """Raises unless a new run may be put there."""
    if holds_run(in_force(folder)):
        if not overwrite:
            raise InputError(f"{folder} already holds a run: add {advice}, or choose another --out")
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a new or empty folder")
    elif taken := [path.name for path in own_files(folder) if path.exists()]:
        raise InputError(f"{folder} holds no run, but has its own {taken[0]}; choose another --out")


@contextmanager
def workplace(folder: Path, *, resume: bool = False, overwrite: bool = False) -> Iterator[Path]:
    """Yields the folder to write the run in. If that is a replacement, it moves up once it has finished."""
    with _locked(folder):
        _move_up(folder)
        place = latest_begun(folder)
        if not resume:
            check_free(folder, overwrite=overwrite)
            _remove_replacement(folder)
            place = folder / REPLACEMENT if holds_run(folder) else folder
        _remove_leftovers(place)
        try:
            yield place
        except NonFiniteForecast:  # resuming would only repeat it; after any other failure the checkpoint stays
            _remove_replacement(folder)
            raise
        _move_up(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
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
        yield
    finally:
        os.close(descriptor)


def _move_up(folder: Path) -> None:
    """Copies a finished replacement over the old run. Until that is done, readers take the replacement."""
    if (replacement := in_force(folder)) == folder:
        return
    _remove_leftovers(folder)
    for old, new in zip(own_files(folder), own_files(replacement), strict=True):
        if new.exists():
            write_bytes(old, new.read_bytes())
        else:
            old.unlink(missing_ok=True)
    _remove_replacement(folder)


def _remove_replacement(folder: Path) -> None:
    replacement = folder / REPLACEMENT
    for path in [replacement / RECORD, *own_files(replacement)]:  # without its record, it is no longer a run
        path.unlink(missing_ok=True)
    _remove_leftovers(replacement)
    with suppress(OSError):  # there is none
        replacement.rmdir()


def _remove_leftovers(folder: Path) -> None:
    """The half-written files that a kill leaves."""
    for path in own_files(folder):
        for partial in folder.glob(f".weaver-[0-9]*.{path.name}"):
            partial.unlink()
