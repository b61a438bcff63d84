"""Writes forecasts as wide tables."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from weaver.data.cells import escape_id
from weaver.data.messages import printable
from weaver.errors import InputError

SEPARATORS = {".csv": ",", ".tsv": "\t"}


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".weaver-{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_forecast(
    path: str | os.PathLike[str], values: np.ndarray, sensors: Sequence[str], times: pd.DatetimeIndex | None
) -> None:
    """Writes `values` (steps, sensors) after a column of times or, without times, of step numbers from 1."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (*SEPARATORS, ".parquet"):
        raise InputError(f"{printable(path)}: the output's name must end in .csv, .tsv or .parquet")
    first = "step" if times is None else "time"
    while first in sensors:
        first = "_" + first
    names = [escape_id(sensor) if suffix in SEPARATORS else sensor for sensor in sensors]
    table = pd.DataFrame(np.asarray(values, np.float32), columns=names)
    table.insert(0, first, np.arange(1, len(table) + 1) if times is None else times)
    try:
        with atomic_path(path) as partial:
            if suffix in SEPARATORS:
                table.to_csv(partial, sep=SEPARATORS[suffix], index=False)
            else:
                table.to_parquet(partial, index=False)
    except OSError as error:
        raise InputError(f"{printable(path)}: cannot be written ({error.strerror or error})") from None
