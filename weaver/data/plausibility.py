"""Tells readings that no sensor could have made, such as an error code of 65535, from jams and surges."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from weaver.data.limits import row_blocks
from weaver.data.messages import quoted
from weaver.data.series import DAY, Series

SAMPLE_ROWS = 4096
TAIL = 0.01  # the share of readings on each side that lies outside the ordinary range
DOUBT_SPREADS = 4  # doubt begins this many times further out than the ordinary range reaches from the median,
DOUBT_MARGIN = 0.6  # and at least this share of the sensor's size further, since speeds hardly spread upward
POSSIBLE_SIZES = 30
QUIET_COUNT = 100  # any counter may see this many vehicles, however few it has seen so far
SUPPORT = 0.25  # how much of the way to a doubtful reading one near it must go, to bear it out
NEARBY = (-2, -1, 1, 2)
# Full registers and rows of nines. They count toward no statistic, and bear out no other reading.
CODES = np.array(
    [2**bits - 1 for bits in (8, 10, 12, 15, 16, 31, 32)]
    + [10**digits - 1 for digits in range(3, 8)]
    + [999.9, 6553.5],
    np.float32,
)


@dataclass(frozen=True, eq=False)
class Screened:
    series: Series  # with the implausible readings missing; the one that was given, if it had none
    cells: np.ndarray  # int (K, 2): their rows and columns
    factor: float | None  # how many times the usual the readings are, if that suggests other units
    notes: tuple[str, ...]  # both, in words


@dataclass(frozen=True, eq=False)
class Plausibility:
    """What each of N sensors may read. The ranges are float32 (2, N): the lowest values, then the highest."""

    ordinary: np.ndarray
    credible: np.ndarray  # outside it, a reading needs one nearby in time to bear it out
    possible: np.ndarray  # outside it, a reading is never believed
    usual: np.ndarray  # (3, parts, N): a low, the typical and a high reading in each equal part of the day

    @classmethod
    def fit(cls, span: Series) -> Self:
        """From the training span, which may itself hold implausible readings."""
        steps, sensors = span.values.shape
        rows = np.linspace(0, steps - 1, min(steps, SAMPLE_ROWS)).round().astype(np.int64)
        sample = span.values[rows]
        counts = all(np.array_equal(sample[at], np.rint(sample[at]), True) for at in row_blocks(*sample.shape))
        _drop_wild(sample, counts)
        low, middle, high = _quantiles(sample, TAIL, 0.5, 1 - TAIL)
        parts = 24 if span.step is not None and span.step <= DAY / 24 else 1
        part = _part_of_day(span, rows, parts)
        usual = np.stack([_quantiles(sample[part == at], 0.05, 0.5, 0.95) for at in range(parts)], axis=1)
        size, blocks = np.fmax(-low, high), (span.values[at] for at in row_blocks(steps, sensors))
        signed = any(((block < 0) & (block >= -size)).any() for block in blocks)
        return cls._around(low, middle, high, usual, signed=signed, counts=counts)

    @classmethod
    def from_averages(cls, averages: np.ndarray, deviation: float, *, nonnegative: bool) -> Self:
        """From each sensor's means by time of day, (slots, N), and one standard deviation for all sensors."""
        usual = np.array(averages, np.float32)
        _drop_wild(usual, counts=False)
        low, middle, high = _quantiles(usual, 0.05, 0.5, 0.95)
        # Means vary less than readings do. The deviation is capped, because one wild reading inflates it.
        spread = np.fmin(deviation, np.abs(middle)) if nonnegative else 2 * deviation
        low, high = np.fmin(low, middle - spread), np.fmax(high, middle + spread)
        usual = np.stack([usual / 4, usual, usual])  # a day off may have a quarter of the mean traffic
        return cls._around(low, middle, high, usual, signed=not nonnegative, counts=bool(np.fmax.reduce(high) > 1))

    @classmethod
    def _around(
        cls, low: np.ndarray, middle: np.ndarray, high: np.ndarray, usual: np.ndarray, *, signed: bool, counts: bool
    ) -> Self:
        outward = np.array([[-1], [1]], np.float32)
        edge, size = outward * np.stack([low, high]), np.fmax(-low, high)
        with np.errstate(over="ignore"):
            reach = edge + np.fmax(DOUBT_SPREADS * (edge - outward * middle), DOUBT_MARGIN * size)
            credible = np.stack([_at_least_typical(side, counts) for side in reach])
            possible = np.fmax(credible, POSSIBLE_SIZES * _at_least_typical(size, counts))
        if not signed:
            credible[0] = possible[0] = 0
        ordinary = np.where(np.isnan(edge), credible, edge)
        return cls(outward * ordinary, outward * credible, outward * possible, usual)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {item.name: np.ascontiguousarray(getattr(self, item.name), np.float32) for item in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{item.name: np.asarray(arrays[item.name]) for item in fields(cls)})

    def screen(self, series: Series) -> Screened:
        """Leaves out the implausible readings of `series`, whose sensors are these N in order.

        Readings in other units are reported, and judged in those units.
        """
        factor = self._factor(series)
        with np.errstate(over="ignore"):
            ranges = [limits * max(factor or 1, 1) for limits in (self.ordinary, self.credible, self.possible)]
        cells = np.concatenate([_implausible(series.values, at, *ranges) for at in row_blocks(*series.values.shape)])
        notes = [_name_cells(series, cells)] if len(cells) else []
        if factor is not None:
            amount = f"{factor:.2g}" if factor < 10 else f"{factor:,.0f}"
            notes.append(f"every input is about {amount} times the usual; check that the units are those of training")
        if len(cells):
            series = replace(series, values=series.values.copy())
            series.values[cells[:, 0], cells[:, 1]] = np.nan
        return Screened(series, cells, factor, tuple(notes))

    def _factor(self, series: Series) -> float | None:
        """The ratio of the readings to the usual, if nine sensors in ten agree that it is far from 1."""
        rows = np.linspace(0, len(series.values) - 1, min(len(series.values), 256)).round().astype(np.int64)
        readings = series.values[rows]
        if series.times is None:
            usual = _quantiles(self.usual.reshape(-1, readings.shape[1]), 0.05, 0.5, 0.95)[:, None]
        else:
            usual = self.usual[:, _part_of_day(series, rows, self.usual.shape[1])]
        absent = np.isnan(readings) | np.isnan(usual[1]) | _is_code(readings)
        levels = np.concatenate([_quantiles(np.where(absent, np.nan, values), 0.5) for values in (readings, *usual)])
        telling = (levels[0] > 0) & (levels[2] > 0) & (self.ordinary[0] >= -levels[2]) & ((~absent).sum(0) > 2)
        telling &= np.fmin.reduce(readings) < np.fmax.reduce(readings)  # one value throughout is a fault in any unit
        if not telling.any():
            return None
        level, low, typical, high = levels[:, telling].astype(np.float64)
        # Speeds in km/h are only 1.6 times those in mph, but then pass what the sensor reads at any time of day.
        above = (level >= np.maximum(2.5 * typical, 1.25 * high)) | (level / 1.3 > self.ordinary[1, telling])
        below = level <= np.minimum(typical / 3.5, low / 2)
        return float(np.median(level / typical)) if max(above.mean(), below.mean()) >= 0.9 else None


def _implausible(
    values: np.ndarray, rows: slice, ordinary: np.ndarray, credible: np.ndarray, possible: np.ndarray
) -> np.ndarray:
    """The cells (K, 2) in these rows that are impossible, or that are doubtful and stand alone."""
    row, column = np.nonzero((values[rows] < credible[0]) | (values[rows] > credible[1]))
    row += rows.start

    def is_possible(reading: np.ndarray) -> np.ndarray:
        return (reading >= possible[0, column]) & (reading <= possible[1, column])

    reading = values[row, column].astype(np.float64)
    edge = np.clip(reading, ordinary[0, column], ordinary[1, column])
    borne_out = np.zeros(len(row), bool)
    for shift in NEARBY:
        near = values[(row + shift).clip(0, len(values) - 1), column]
        witness = (row + shift >= 0) & (row + shift < len(values)) & is_possible(near) & ~_is_code(near)
        borne_out |= witness & ((near - edge) * np.sign(reading - edge) >= SUPPORT * np.abs(reading - edge))
    return np.stack([row, column], axis=1)[~(borne_out & is_possible(reading))]


def _is_code(values: np.ndarray) -> np.ndarray:
    found = values >= CODES.min()
    found[found] = np.isin(values[found], CODES)
    return found


def _drop_wild(sample: np.ndarray, counts: bool) -> None:
    """Blanks codes and absurd values in place, since a faulty sensor may give more of them than a tail holds."""
    sample[_is_code(sample)] = np.nan
    size = np.abs(sample)
    size[size == 0] = np.nan
    sample[size / POSSIBLE_SIZES > _at_least_typical(_quantiles(size, 0.75)[0], counts)] = np.nan


def _at_least_typical(limits: np.ndarray, counts: bool) -> np.ndarray:
    """A quiet or dead sensor may become as busy as the median one. With nothing to go by, there is no limit."""
    known = limits[np.isfinite(limits) & (limits != 0)]
    typical = np.quantile(known, 0.5, method="lower") if len(known) else np.inf
    return np.fmax(limits, np.float32(max(typical, QUIET_COUNT) if counts else typical))


def _quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """(shares, N) of each column's readings, or NaN; `np.nanquantile` would loop over the columns in Python."""
    if not len(values):
        return np.full((len(shares), values.shape[1]), np.nan, np.float32)
    ordered = np.sort(values.T.copy(), axis=1)  # NaN comes last
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=1) - 1, 0)
    return np.take_along_axis(ordered, np.rint(np.outer(last, shares)).astype(np.int64), axis=1).T


def _part_of_day(series: Series, rows: np.ndarray, parts: int) -> np.ndarray:
    if series.times is None:
        return np.zeros(len(rows), np.int64)
    times = series.times[rows]
    return np.asarray((times - times.normalize()) / DAY * parts + 1e-6, np.int64).clip(max=parts - 1)


def _name_cells(series: Series, cells: np.ndarray, most: int = 5) -> str:
    named = ", ".join(
        f"{series.values[row, column]:g} from {quoted(series.sensors[column])} at {series.when(row)}"
        for row, column in cells[:most]
    )
    more = f" and {len(cells) - most:,} more" if len(cells) > most else ""
    return f"{len(cells):,} implausible reading(s) taken as missing: {named}{more}"
