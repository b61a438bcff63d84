"""run.json: what a run knows of its model and of the data that trained it."""

import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from weaver.checked import Checked, Count
from weaver.data import Holidays, ReadOptions, Series
from weaver.errors import InputError
from weaver.formats import FORMAT, FORMER_NUMBERING
from weaver.models.build import read_description
from weaver.models.forecaster import Description
from weaver.training.folder import RECORD, holds_run, read_json, write_json
from weaver.training.statistics import Scaler


@dataclass(frozen=True)
class Record(Checked):
    model: Description
    scaler: Scaler
    sensors: tuple[str, ...]
    step_seconds: float | None  # None without a calendar
    measure: str | None
    read_options: ReadOptions
    source: str | None  # the data's path or preset
    rows: int
    fingerprint: str
    validation_row: int  # where the first validation window starts
    test_row: int
    first_time: str | None
    test_time: str | None  # of `test_row`
    batch_size: Count
    holidays: Holidays | None = None
    updated_from: str | None = None  # the run that `weaver update` began with
    format: Count = FORMAT

    @property
    def step(self) -> pd.Timedelta | None:
        return None if self.step_seconds is None else pd.Timedelta(seconds=self.step_seconds)

    def has_seen(self, time: pd.Timestamp) -> bool:
        """Whether the step after `time` lies in the period of training and validation."""
        if self.first_time is None or self.test_time is None or self.step is None:
            return False
        first_target = pd.Timestamp(self.test_time) + self.model.task.history * self.step
        return pd.Timestamp(self.first_time) <= time + self.step < first_target

    def save(self, folder: Path) -> None:
        nested = {"model": self.model.to_dict(), "read_options": self.read_options.to_dict()}
        write_json(folder / RECORD, {"format": self.format} | asdict(self) | nested)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / RECORD
        if not holds_run(folder):
            raise InputError(
                f"{folder} is not a run folder: " + (f"it has no {RECORD}" if folder.is_dir() else "no such folder")
            )
        content = read_json(path)
        try:
            content["model"] = read_description(content["model"] | {"format": content["format"]})
            record = cls(**cls.pick(content))
            if len(record.sensors) != record.model.task.num_nodes:
                raise InputError("its sensors are not as many as the model's")
        except (InputError, AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or from a later release: {error}") from None
        if record.format >= 3:
            return record
        # The choices that formats 1 and 2 made without storing them.
        former = {"missing_codes": "-1,-9,-99,-999,-9999" if record.scaler.nonnegative else "none"}
        former |= {"columns": "sensors"} if record.measure is None else {}
        return replace(record, read_options=replace(record.read_options, settled=FORMER_NUMBERING).settling(former))


def fingerprint(series: Series) -> str:
    """A checksum that tells the training data from a changed copy."""
    checksum = zlib.crc32(np.ascontiguousarray(series.values).data)
    if series.times is not None:
        checksum = zlib.crc32(series.times.to_numpy("datetime64[s]").tobytes(), checksum)
    return f"{checksum:08x}"
