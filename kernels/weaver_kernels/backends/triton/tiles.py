"""Every choice that bears on speed but not on results: the kernel family, the column chunks and the tile sizes.

The values follow from shared memory, register counts and estimates of memory traffic. None was timed on a GPU.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from weaver_kernels.mask import SpatialMask

WIDEST_CHUNK = 256
_SHORT_TILE_BYTES = 28 * 1024  # the one-pass backward takes up to three times this in shared memory


class Work(NamedTuple):
    """What the tile sizes may depend on. The number of nodes is not here, so no new N brings a new kernel."""

    kernel: str  # "forward", "backward_queries", "backward_keys", "scores_forward" or "scores_backward"
    family: str  # "tiled", "gathered" or "short"
    depth: int  # padded head width of q and k
    columns: int  # padded width of one chunk of values; 0 for the score kernels
    precision: str  # "bfloat16", "float16", "tf32" or "ieee"
    hopper: bool  # 227 KB of shared memory and warp-group products; every other GPU is given 99 KB


class Tiles(NamedTuple):
    own: int  # rows whose results one program sums
    other: int  # rows of the opposite side (or edges) that it visits in one step
    warps: int
    stages: int  # depth of the load pipeline


class Split(NamedTuple):
    """A row of columns as chunks, one for each program, of equal parts, since a block's sizes are powers of two."""

    chunks: int
    parts: int
    part: int

    @property
    def chunk(self) -> int:
        return self.parts * self.part


class _Overrides(NamedTuple):
    tiles: Callable[[Work, Tiles], Tiles] | None = None
    tiled_from_density: float | None = None


_overrides = _Overrides()


@contextmanager
def override(
    tiles: Callable[[Work, Tiles], Tiles] | None = None, *, tiled_from_density: float | None = None
) -> Iterator[None]:
    """For sweeps: replace the chosen tiles, or the density from which masks are tiled, in every thread."""
    global _overrides
    outer, _overrides = _overrides, _Overrides(tiles, tiled_from_density)
    try:
        yield
    finally:
        _overrides = outer


def family(mask: SpatialMask | None, nodes: int, depth: int, columns: int, precision: str) -> str:
    """`nodes` is the longer of the query and key axes. A short slice, as in attention over time, is one tile."""
    if mask is None:
        width = split(depth, "short").chunk + (columns and split(columns, "short").chunk)
        fits = nodes <= 32 and _short_rows(nodes) * width * _element_bytes(precision) <= _SHORT_TILE_BYTES
        return "short" if fits else "tiled"
    threshold = _overrides.tiled_from_density
    if threshold is None:
        # A tile shares each row of values among its queries, which matters more the wider the row is.
        threshold = 1 / 64 if columns > 128 and precision != "ieee" else 1 / 16
    return "tiled" if mask.bits() is not None and mask.num_edges >= threshold * nodes**2 else "gathered"


@functools.cache
def split(columns: int, family: str) -> Split:
    """The fewest chunks, each of one part or three: 12 * 16 columns are 3 x 64, with no padding."""
    chunks = -(-columns // WIDEST_CHUNK)
    width = -(-columns // chunks)
    whole = max(16, 1 << (width - 1).bit_length())
    narrowest = 32 if family == "tiled" else 16  # narrower products would starve the tensor cores
    if whole >= 4 * narrowest and 4 * width <= 3 * whole:
        return Split(chunks, 3, whole // 4)
    return Split(chunks, 1, whole)


def choose(work: Work, nodes: int) -> Tiles:
    """`nodes` matters only to the short family, whose one tile has 16 or 32 rows, whatever a sweep asks."""
    if work.family == "short":
        chosen = _short(work, _short_rows(nodes))
    else:
        chosen = _gathered(work) if work.family == "gathered" else _tiled(work)
    if _overrides.tiles is None:
        return chosen
    wanted = _overrides.tiles(work, chosen)
    return wanted._replace(own=chosen.own, other=chosen.other) if work.family == "short" else wanted


def _short_rows(nodes: int) -> int:
    return 16 if nodes <= 16 else 32


def _element_bytes(precision: str) -> int:
    return 4 if precision in ("tf32", "ieee") else 2


def _row_bytes(work: Work) -> int:
    """Of one node's q or k and its chunk of values."""
    return (work.depth + work.columns) * _element_bytes(work.precision)


def _short(work: Work, rows: int) -> Tiles:
    """Small programs, so that many slices are in flight on each multiprocessor."""
    tile_bytes = rows * _row_bytes(work)
    return Tiles(rows, rows, 1 if tile_bytes <= 4096 else 2 if tile_bytes <= 8192 else 4, 1)


@functools.cache
def _gathered(work: Work) -> Tiles:
    """Few rows, since each is multiplied with the edges of all of them."""
    size = _row_bytes(work)
    warps = 1 if size <= 448 else 2 if size <= 640 else 4
    stages = 5 if size <= 640 else 3  # an index is loaded before its row, so five stages make two buffers
    if work.precision == "ieee":  # without tensor cores a product may have fewer than 16 rows
        return Tiles(4, 16, warps, stages)
    return Tiles(16, 32 if size <= 192 else 16, warps, stages)


@functools.cache
def _tiled(work: Work) -> Tiles:
    size = _row_bytes(work)
    if work.precision == "ieee":  # no tensor cores
        if size <= 256:
            return Tiles(64, 32, 4, 2)
        if size <= 896:
            return Tiles(64, 16, 8, 2)
        return Tiles(32, 16, 8, 2) if size <= 1280 else Tiles(16, 16, 8, 1)
    if work.kernel.startswith("scores"):
        if size > 256:
            return Tiles(32, 32 if size <= 512 else 16, 4, 1)
        return Tiles(64, 128, 4, 1) if work.kernel == "scores_forward" else Tiles(64, 32, 4, 2)
    if size <= 256:
        return Tiles(64, 64 if work.kernel == "forward" else 32, 4, 3)
    if work.hopper and size <= 640 and work.precision != "tf32":
        return Tiles(128, 64 if size <= 448 else 32, 8, 3)
    if size <= 640 or (work.hopper and size <= 896):
        return Tiles(64, 32, 4, 2)
    return Tiles(32, 16, 4, 2) if size <= 1152 else Tiles(16, 16, 4, 1)
