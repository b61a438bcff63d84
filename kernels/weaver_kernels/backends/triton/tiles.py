"""Every choice that bears on speed but not on results: the kernel family, the column chunks and the tile sizes.

The values follow from shared memory, register counts and estimates of memory traffic. None was timed on a GPU.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

WIDEST_CHUNK = 256
TIME_CHUNK = 64  # of the N * Dv columns that a long temporal factor multiplies
SHORT_ROWS = 32
SWEPT_NODES = 16  # of each program of a nodewise kernel
_SHORT_TILE_BYTES = 28 * 1024  # the one-pass backward takes up to three times this in shared memory
_WARP_BLOCK_BYTES = 4096  # what one warp of a nodewise kernel holds at a time


class Work(NamedTuple):
    """What the tile sizes may depend on. The number of nodes is not here, so no new N brings a new kernel."""

    kernel: str  # "forward", "backward_queries", "backward_keys", "scores_forward" or "scores_backward"
    family: str  # "tiled", "gathered" or "short"
    depth: int  # padded head width of q and k
    columns: int  # padded width of one chunk of values; 0 for the score kernels
    precision: str  # "bfloat16" or "float16"; for float32, "tf32", "tf32x3", "planes" or "ieee"
    architecture: int  # 90 has 227 KB of shared memory and warp-group products; 16-bit tiles give others 99 KB
    reads_pairs: bool = False  # a bias, or the gradient of the weights


class Tiles(NamedTuple):
    own: int  # rows whose results one program sums
    other: int  # rows of the opposite side (or edges) that it visits in one step
    warps: int
    stages: int  # depth of the load pipeline

    def share_a_launch(self, other: "Tiles") -> bool:
        return (self.warps, self.stages) == (other.warps, other.stages)


BIAS_SUM = Tiles(own=128, other=16, warps=4, stages=1)  # pairs, and groups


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
    from weaver_kernels.plan import forget_plans

    global _overrides
    outer, _overrides = _overrides, _Overrides(tiles, tiled_from_density)
    forget_plans()
    try:
        yield
    finally:
        _overrides = outer
        forget_plans()


def fits_one_tile(nodes: int, depth: int, columns: int, precision: str) -> bool:
    """`nodes` is the longer of the query and key axes. Such slices, as in attention over time, are the short family."""
    width = split(depth, "short").chunk + (columns and split(columns, "short").chunk)
    return nodes <= SHORT_ROWS and short_rows(nodes) * width * _element_bytes(precision) <= _SHORT_TILE_BYTES


def masked_family(density: float, columns: int, precision: str) -> str:
    threshold = _overrides.tiled_from_density
    if threshold is None:
        # A tile shares each row of values among its queries, which matters more the wider the row is.
        threshold = 1 / 64 if columns > 128 and precision not in ("ieee", "tf32x3") else 1 / 16
    return "tiled" if density >= threshold else "gathered"


def widest_chunk(precision: str, architecture: int, depth: int, plain: bool) -> int:
    """Three products need more registers for each column. `plain` calls have neither softmax nor a bias."""
    if precision not in ("planes", "tf32x3"):
        return WIDEST_CHUNK
    if precision == "planes" and architecture == 90 and depth <= 32:
        return 192 if plain and depth <= 16 else 128
    return 128 if depth > 64 else 96 if precision == "planes" and depth <= 32 else 64


@functools.cache
def split(columns: int, family: str, widest: int = WIDEST_CHUNK) -> Split:
    """The fewest chunks, each of one part or three: 12 * 16 columns are 3 x 64, with no padding."""
    chunks = max(-(-columns // widest), 1)
    width = -(-columns // chunks)
    whole = max(16, power_of_two(width))
    narrowest = 32 if family == "tiled" else 16  # narrower products would starve the tensor cores
    if whole >= 4 * narrowest and 4 * width <= 3 * whole:
        return Split(chunks, 3, whole // 4)
    return Split(chunks, 1, whole)


def most_programs(rows: int, columns: int) -> int:
    """A bound on a launch's programs for one head, whatever the tiles."""
    return (rows // 4 + 2) * (columns // 64 + 1)


def power_of_two(count: int) -> int:
    """The smallest that is no less."""
    return 1 << (count - 1).bit_length()


def short_rows(nodes: int) -> int:
    return 16 if nodes <= 16 else SHORT_ROWS


def choose(work: Work, own_nodes: int, other_nodes: int) -> Tiles:
    """The numbers of nodes matter only up to 32. The short family's one tile holds them, whatever a sweep asks."""
    if work.family == "short":
        chosen = _short(work, short_rows(max(own_nodes, other_nodes)))
    elif work.family == "gathered":
        chosen = _gathered(work)
    else:
        chosen = _tiled(work)
        if work.reads_pairs:  # each pair then takes registers for an address, or two
            chosen = chosen._replace(other=min(chosen.other, 16 if work.kernel == "backward_keys" else 32))
        if own_nodes <= SHORT_ROWS:
            chosen = chosen._replace(own=min(chosen.own, short_rows(own_nodes)), warps=min(chosen.warps, 4))
        if other_nodes <= SHORT_ROWS:
            chosen = chosen._replace(other=min(chosen.other, short_rows(other_nodes)))
    if _overrides.tiles is None:
        return chosen
    wanted = _overrides.tiles(work, chosen)
    return wanted._replace(own=chosen.own, other=chosen.other) if work.family == "short" else wanted


def nodewise(steps: int, lanes: int, whole_nodes: bool, depth: int, element_bytes: int) -> Tiles:
    """A program's nodes have `lanes` columns each, and it visits `other` of those columns at a time."""
    fitting = min(_WARP_BLOCK_BYTES // (steps * element_bytes), power_of_two(SWEPT_NODES * lanes))
    columns = max(fitting, lanes) if whole_nodes else fitting
    return Tiles(SWEPT_NODES, columns, 1 if columns == fitting and max(steps, SWEPT_NODES) * depth <= 1024 else 4, 2)


def time_sum(steps: int) -> Tiles:
    """`other` is how many shares of the temporal factor's gradient are added at a time."""
    return Tiles(steps, 4096 // steps**2, 4, 1)


def _element_bytes(precision: str) -> int:
    return 2 if precision in ("bfloat16", "float16") else 4


def _row_bytes(work: Work) -> int:
    """Of one node's q or k and its chunk of values."""
    return (work.depth + work.columns) * _element_bytes(work.precision)


def _short(work: Work, rows: int) -> Tiles:
    """Small programs, so that many slices are in flight on each multiprocessor."""
    tile_bytes = rows * _row_bytes(work)
    return Tiles(rows, rows, 1 if tile_bytes <= 4096 else 2 if tile_bytes <= 8192 else 4, 1)


def _gathered(work: Work) -> Tiles:
    """Few rows, since each is multiplied with the edges of all of them."""
    size = _row_bytes(work)
    warps = 1 if size <= 448 else 2 if size <= 640 else 4
    stages = 5 if size <= 640 else 3  # an index is loaded before its row, so five stages make two buffers
    if work.precision == "ieee":  # without tensor cores a product may have fewer than 16 rows
        return Tiles(4, 16, warps, stages)
    return Tiles(16, 32 if size <= 192 and not work.reads_pairs else 16, warps, stages)


def _tiled(work: Work) -> Tiles:
    size, hopper = _row_bytes(work), work.architecture == 90
    if work.precision == "ieee":  # no tensor cores
        if size <= 256:
            return Tiles(64, 32, 4, 2)
        if size <= 896:
            return Tiles(64, 16, 8, 2)
        return Tiles(32, 16, 8, 2) if size <= 1280 else Tiles(16, 16, 8, 1)
    if work.precision in ("planes", "tf32x3"):
        return _three_products(work)
    if work.kernel.startswith("scores"):
        if size > 256:
            return Tiles(32, 32 if size <= 512 else 16, 4, 1)
        return Tiles(64, 128, 4, 1) if work.kernel == "scores_forward" else Tiles(64, 32, 4, 2)
    if size <= 256:
        return Tiles(64, 64 if work.kernel == "forward" else 32, 4, 3)
    if hopper and size <= 640 and work.precision != "tf32":
        return Tiles(128, 64 if size <= 448 else 32, 8, 3)
    if size <= 640 or (hopper and size <= 896):
        return Tiles(64, 32, 4, 2)
    return Tiles(32, 16, 4, 2) if size <= 1152 else Tiles(16, 16, 4, 1)


def _three_products(work: Work) -> Tiles:
    if work.depth > (64 if work.columns else 32):  # the warps share out the columns
        return Tiles(32 if work.columns or work.depth <= 64 else 16, 16, 4, 2)
    if work.precision == "planes" and work.architecture == 90:
        return Tiles(128, 32, 8, 3)
    other, stages = (32, 2) if work.kernel.endswith("forward") else (16, 3)
    # From 64 rows on, sm_100 keeps sums in tensor memory, and adding up each step apart would wait for that 40 times.
    return Tiles(32, other, 2, stages) if work.architecture >= 100 else Tiles(64, other, 4, stages)
