"""Which axis of an array is which, and which of its channels to read."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from weaver.data.limits import check_size
from weaver.data.messages import quoted
from weaver.data.options import ReadOptions
from weaver.data.readings import Readings
from weaver.data.series import numbered
from weaver.errors import InputError

MAX_CHANNELS = 64
USUAL = ("step", "sensor", "channel")
_TIME_AXES = ("week", "day", "slot", "step")  # from the slowest
_OTHER_NAMES = {"time": "step", "node": "sensor", "location": "sensor", "feature": "channel", "interval": "slot"}
_ADVICE = "name its axes in order with --axes, such as sensor,step or sensor,day,slot"


@dataclass(frozen=True)
class Axes:
    names: tuple[str, ...]
    shape: tuple[int, ...]
    channel: int

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: np.dtype, options: ReadOptions, *, matlab: bool = False) -> Self:
        """Checks an array before it is loaded."""
        if dtype.kind not in "biuf":
            raise InputError(f"holds {dtype} values, not numbers (pickled objects are never loaded)")
        if matlab and not options.axes and len(shape) == 2 and shape[0] < shape[1]:  # a row per sensor is as common
            raise InputError(f"has the shape {shape}; say which axis is time with --axes sensor,step or step,sensor")
        names = _names(options, shape)
        channels = dict(zip(names, shape, strict=True)).get("channel", 1)
        if not 1 <= channels <= MAX_CHANNELS:
            raise InputError(f"has the shape {shape}, which is not (steps, sensors, channels); {_ADVICE}")
        number = options.measure or ("0" if options.preset else "")
        if (channels > 1 and not number.isdecimal()) or (number.isdecimal() and int(number) >= channels):
            choose = f"choose a channel with --measure, from 0 to {channels - 1}"
            other = "" if options.axes or len(shape) < 3 else f"; otherwise {_ADVICE}"
            raise InputError(f"has the shape {shape}; if that is ({', '.join(names)}), {choose}{other}")
        axes = cls(names, shape, int(number) if number.isdecimal() else 0)  # a name only labels the one channel
        check_size(axes.size(*_TIME_AXES), axes.size("sensor"))
        return axes

    def size(self, *names: str) -> int:
        return math.prod(size for name, size in zip(self.names, self.shape, strict=True) if name in names)

    def arrange(self, array: np.ndarray) -> Readings:
        """A copy of the whole array's one channel, as (steps, sensors)."""
        order = [self.names.index(name) for name in (*_TIME_AXES, "sensor", "channel") if name in self.names]
        array = array.transpose(order)
        values = (array[..., self.channel] if "channel" in self.names else array).astype(np.float32, order="C")
        return self.readings(values.reshape(-1, self.size("sensor")))

    def readings(self, values: np.ndarray) -> Readings:
        measure = f"channel {self.channel}" if self.size("channel") > 1 else None
        slots = self.size("slot") if "slot" in self.names else None
        return Readings(values, numbered(values.shape[1]), measure=measure, slots=slots)


def _names(options: ReadOptions, shape: tuple[int, ...]) -> tuple[str, ...]:
    given = [name.strip().lower().removesuffix("s") for name in options.axes.split(",")] if options.axes else []
    names = tuple(_OTHER_NAMES.get(name, name) for name in given)
    if len(names) != len(shape) and "axes" not in options.asked():
        if not 1 <= len(shape) <= len(USUAL):
            raise InputError(f"has the shape {shape}; {_ADVICE}")
        return USUAL[: len(shape)]
    times = {name for name in names if name in _TIME_AXES}
    known = times and (times == {"step"} or "step" not in times) and set(names) <= {*_TIME_AXES, *USUAL}
    if not known or not len(set(names)) == len(names) == len(shape):
        raise InputError(
            f"--axes {quoted(options.axes)} does not fit the shape {shape}; give each axis one of the names sensor, "
            "channel and step, or for time in parts, week, day and slot"
        )
    return names
