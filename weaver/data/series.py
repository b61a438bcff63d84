"""Readings on a regular grid of times, and their calendar."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from weaver.data.holidays import Holidays
from weaver.data.options import ReadOptions
from weaver.data.split import DEFAULT_RATIOS, Ratios

HOUR = pd.Timedelta(hours=1)
DAY = pd.Timedelta(days=1)
MAX_SLOTS_PER_DAY = 1440  # models keep tables by slot, so steps of under a minute share theirs


def numbered(sensors: int) -> tuple[str, ...]:
    """The ids of sensors that have none."""
    return tuple(map(str, range(sensors)))


@dataclass(frozen=True, eq=False)
class Calendar:
    slot: np.ndarray  # int64 (T,), the time of day, in [0, slots_per_day)
    weekday: np.ndarray  # int64 (T,), Monday is 0
    slots_per_day: int
    holiday: np.ndarray  # bool (T,)

    @classmethod
    def of(
        cls,
        times: pd.DatetimeIndex,
        step: pd.Timedelta,
        slots_per_day: int | None = None,
        holidays: Holidays | None = None,
    ) -> Self:
        steps_per_day = -(-DAY // step)
        slots = slots_per_day or min(steps_per_day, MAX_SLOTS_PER_DAY)
        slot = np.array((times - times.normalize()) // step, np.int64) * slots // steps_per_day
        return cls(slot, np.array(times.day_of_week, np.int64), slots, (holidays or Holidays()).on(times))


@dataclass(frozen=True, eq=False)
class Series:
    """T steps of N sensors. Consecutive rows are one `step` apart, even where the wall clock jumps."""

    values: np.ndarray  # float32 (T, N); NaN is missing, and so are the zeros that meant missing
    sensors: tuple[str, ...]  # "0", "1", ... where the data has no ids
    times: pd.DatetimeIndex | None = None  # local wall clock, without a zone
    step: pd.Timedelta | None = None  # set exactly when `times` is
    zeros: Literal["missing", "real"] = "real"
    zeros_reason: str = ""
    measure: str | None = None
    notes: tuple[str, ...] = ()  # what was repaired or left out, a line each
    name: str = "series"  # for display
    ratios: Ratios = DEFAULT_RATIOS
    options: ReadOptions = field(default_factory=ReadOptions)  # reads later data from this source alike
    slots_per_day: int | None = None  # of the calendar, where a trained model has fixed it
    holidays: Holidays | None = None

    def head(self, rows: int) -> Self:
        """The first `rows` rows, as a view."""
        return replace(self, values=self.values[:rows], times=None if self.times is None else self.times[:rows])

    def when(self, row: int) -> str:
        """A row's time, or its number from 1, for messages."""
        return f"step {row + 1:,}" if self.times is None else str(self.times[row])

    def future_times(self, steps: int) -> pd.DatetimeIndex | None:
        """The wall-clock times of the `steps` steps after the last row."""
        if self.times is None or self.step is None:
            return None
        last = self.times[-1]
        if self.options.timezone and self.options.clock != "utc" and self.step <= HOUR:
            first_pass = last not in self.times[:-1]  # of the hour that a clock going back repeats
            last = last.tz_localize(self.options.timezone, ambiguous=first_pass, nonexistent="shift_forward")
        return pd.date_range(last, periods=steps + 1, freq=self.step)[1:].tz_localize(None)

    def calendar(self, future_steps: int = 0) -> Calendar | None:
        """The calendar of the T rows and the `future_steps` after them; None without times."""
        future = self.future_times(future_steps)
        if self.times is None or self.step is None or future is None:
            return None
        times = pd.DatetimeIndex(self.times.append(future)) if future_steps else self.times
        return Calendar.of(times, self.step, self.slots_per_day, self.holidays)
