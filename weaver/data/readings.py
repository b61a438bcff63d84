"""What each format's reader returns: readings in the file's order, not yet on a regular grid."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from weaver.data.limits import row_blocks
from weaver.data.messages import some
from weaver.errors import InputError


@dataclass
class Findings:
    """What reading has to tell, gathered from each of its steps."""

    notes: list[str] = field(default_factory=list)  # what was repaired or left out
    choices: dict[str, str] = field(default_factory=dict)  # the options that the data settled


@dataclass
class Stamps:
    """The times of R rows, as U distinct times and an index into them."""

    index: np.ndarray  # int (R,)
    wall: np.ndarray  # int64 (U,), microseconds on the local clock
    offset: np.ndarray | None = None  # int64 (U,), wall minus UTC, where the data says

    @classmethod
    def of(cls, times: pd.DatetimeIndex, index: np.ndarray | None = None) -> "Stamps":
        times = times.as_unit("us")
        wall = times.tz_localize(None).to_numpy().view(np.int64)
        offset = None if times.tz is None else wall - times.tz_convert(None).to_numpy().view(np.int64)
        return cls(np.arange(len(times)) if index is None else index, wall, offset)

    @property
    def instants(self) -> np.ndarray:
        return self.wall if self.offset is None else self.wall - self.offset

    def in_zone(self, zone: str) -> "Stamps":
        """On the clock of `zone`. Times without an offset are taken to be on it already."""
        if self.offset is None:
            return self
        return Stamps.of(as_times(self.instants).tz_localize("UTC").tz_convert(zone), self.index)


def as_times(microseconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(microseconds.astype("datetime64[us]"))


@dataclass
class Readings:
    values: np.ndarray  # float32; wide (R, N), or long (R, 1) with `columns`
    sensors: tuple[str, ...]
    stamps: Stamps | None = None
    columns: np.ndarray | None = None  # int (R,), the sensor of each row of a long table
    measure: str | None = None
    slots: int | None = None  # the rows of each day, in an array that has an axis of them

    def __post_init__(self) -> None:
        if twice := [sensor for sensor, count in Counter(self.sensors).items() if count > 1]:
            raise InputError(f"the sensor ids {some(twice)} appear more than once; rename or remove the repeats")

    def cells(self, row_of_stamp: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of (flat position in a (T, N) grid, value) for the readings that are present, in the file's order."""
        assert self.stamps is not None
        for block in row_blocks(*self.values.shape):
            values = self.values[block]
            columns = np.arange(len(self.sensors)) if self.columns is None else self.columns[block, None]
            positions = row_of_stamp[self.stamps.index[block], None] * len(self.sensors) + columns
            present = ~np.isnan(values)
            yield positions[present], values[present]
