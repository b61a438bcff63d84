"""Long-range masks, from readings. Pass the training span only: `series.head(split.train_rows)`."""

import numpy as np
from scipy import sparse
from tqdm import tqdm

from weaver import SpatialMask
from weaver.data.limits import row_blocks
from weaver.data.series import Series
from weaver.errors import InputError
from weaver.graphs.masks import neighbor_mask

PROFILE_POINTS = 96  # quarter hours
WARP_POINTS = 4  # so a rush hour may shift by up to an hour
MAX_DTW_SENSORS = 20_000
CORRELATION_CELLS = 1 << 26  # longer spans are thinned to this many readings


def dtw_mask(series: Series, neighbors: int = 5, *, progress: bool = True) -> SpatialMask:
    """Allows each sensor the `neighbors` (itself included) with the nearest mean daily profiles under banded DTW.

    A series without times has no days, so its whole span, averaged down, stands for the profile.
    """
    from dtaidistance import dtw  # brings an OpenMP runtime of its own, so only when needed

    steps, size = series.values.shape
    others = _count_others(neighbors, size)
    if size > MAX_DTW_SENSORS:
        raise InputError(f"a DTW mask compares all pairs, and is limited to {MAX_DTW_SENSORS:,} sensors, not {size:,}")
    calendar = series.calendar()
    slot, slots = (calendar.slot, calendar.slots_per_day) if calendar else (np.arange(steps), steps)
    points = min(slots, PROFILE_POINTS)
    profiles = np.ascontiguousarray(_group_means(series.values, slot * points // slots, points).T)
    alive = ~np.isnan(profiles).all(1)
    for profile in profiles:
        seen = np.flatnonzero(~np.isnan(profile))
        profile[:] = np.interp(np.arange(points), seen, profile[seen], period=points) if len(seen) else 0

    distance = np.full((size, size), np.inf, np.float32)
    settings = {"window": WARP_POINTS * points // PROFILE_POINTS + 1, "parallel": dtw.dtw_cc_omp is not None}
    with tqdm(
        desc="DTW", total=size * (size - 1) // 2, unit="pair", unit_scale=True, disable=None if progress else True
    ) as bar:
        for start in range(0, size - 1, 32):
            stop = min(start + 32, size)
            upper = np.arange(start, stop)[:, None] < np.arange(size)
            block = ((start, stop), (0, size))
            found = np.asarray(dtw.distance_matrix(profiles, block=block, compact=True, use_c=True, **settings))
            distance[start:stop][upper] = distance.T[start:stop][upper] = found
            bar.update(len(found))
    return neighbor_mask(
        np.concatenate([_best(distance[rows], rows, alive, others) for rows in row_blocks(size, size)])
    )


def correlation_mask(series: Series, neighbors: int = 12) -> SpatialMask:
    """Allows each sensor the `neighbors` (itself included) whose deviations from the daily profile correlate most.

    A missing reading counts as no deviation. Without times, deviations are from the sensor's mean.
    """
    steps, size = series.values.shape
    others = _count_others(neighbors, size)
    calendar = series.calendar()
    if calendar and steps >= 2 * calendar.slots_per_day:
        slot, slots = calendar.slot, calendar.slots_per_day
    else:  # one day is its own profile, and would leave no deviations
        slot, slots = np.zeros(steps, np.int64), 1
    profile = _group_means(series.values, slot, slots).astype(np.float32)
    kept = np.linspace(0, steps - 1, min(steps, CORRELATION_CELLS // size)).round().astype(np.int64)
    deviation, energy = np.empty((len(kept), size), np.float32), np.zeros(size)
    for rows in row_blocks(len(kept), size):
        deviation[rows] = np.nan_to_num(series.values[kept[rows]] - profile[slot[kept[rows]]], copy=False)
        energy += np.square(deviation[rows], dtype=np.float64).sum(0)
    alive = energy > 0
    deviation /= np.sqrt(np.where(alive, energy, 1)).astype(np.float32)
    blocks = [_best(-(deviation[:, rows].T @ deviation), rows, alive, others) for rows in row_blocks(size, size)]
    return neighbor_mask(np.concatenate(blocks))


def _count_others(neighbors: int, size: int) -> int:
    if neighbors < 1:
        raise InputError(f"the number of neighbours must be at least 1, not {neighbors}")
    return min(neighbors, size) - 1


def _group_means(values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """(groups, N): the mean of each sensor's readings in each group of rows; NaN where it has none."""
    total, count = np.zeros((2, groups, values.shape[1]))
    for rows in row_blocks(*values.shape):
        block = values[rows]
        member = sparse.csr_array((np.ones(len(block)), (group[rows], np.arange(len(block)))), (groups, len(block)))
        present = ~np.isnan(block)
        total += member @ np.where(present, block, 0)
        count += member @ present
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)


def _best(cost: np.ndarray, rows: slice, alive: np.ndarray, count: int) -> np.ndarray:
    """For a block of rows of an (N, N) cost, the `count` cheapest other sensors. Dead ones pair with none."""
    cost = np.where(alive[rows, None] & alive, cost, np.inf)
    np.fill_diagonal(cost[:, rows], np.inf)
    index = np.argpartition(cost, count, axis=1)[:, :count]
    return np.where(np.isfinite(np.take_along_axis(cost, index, 1)), index, -1)
