"""run.json: what a run knows of its model and of the data that trained it."""

import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from weaver.data import ReadOptions, Series
from weaver.errors import InputError
from weaver.training.folder import RECORD, holds_run, read_json, write_json
from weaver.training.statistics import Scaler

FORMAT = 2  # its Weaver has more settings; `WeaverConfig.from_dict` fills them in for format 1


@dataclass(frozen=True)
class Record:
    model: dict[str, Any]  # Forecaster.describe(), with every setting
    scaler: Scaler
    sensors: list[str]
    step_seconds: float | None  # None without a calendar
    measure: str | None
    zeros: str
    read_options: dict[str, str]
    source: str | None  # the data's path or preset
    rows: int
    fingerprint: str
    validation_row: int  # where the first validation window starts
    test_row: int
    first_time: str | None
    test_time: str | None  # of `test_row`
    batch_size: int

    @property
    def step(self) -> pd.Timedelta | None:
        return None if self.step_seconds is None else pd.Timedelta(seconds=self.step_seconds)

    @property
    def options(self) -> ReadOptions:
        return ReadOptions.from_dict(self.read_options)

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / RECORD
        if not holds_run(folder):
            raise InputError(
                f"{folder} is not a run folder: " + (f"it has no {RECORD}" if folder.is_dir() else "no such folder")
            )
        content = read_json(path)
        if (version := content.pop("format", None)) not in range(1, FORMAT + 1):
            raise InputError(
                f"{folder} is a run of format {version}, and this Weaver reads formats up to {FORMAT}; upgrade it"
            )
        try:
            record = cls(**{**content, "scaler": Scaler(**content["scaler"])})
            if len(record.sensors) != record.model["task"]["num_nodes"]:
                raise InputError(f"{path} is damaged: its sensors are not as many as the model's")
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return record


def fingerprint(series: Series) -> str:
    """A checksum that tells the training data from a changed copy."""
    checksum = zlib.crc32(np.ascontiguousarray(series.values).data)
    if series.times is not None:
        checksum = zlib.crc32(series.times.to_numpy("datetime64[s]").tobytes(), checksum)
    return f"{checksum:08x}"
