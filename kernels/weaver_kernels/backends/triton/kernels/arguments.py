"""What the kernels are given.

A kernel's first argument, `memory`, is the tuple of its pass's addresses. It is all that changes from call to call:
the other arguments name an address by its slot, and are built once. Tuples hold run-time numbers, while dataclasses,
`tl.constexpr` values and None are known when compiling.

A tuple that holds both tuples and other things must end with a constexpr. Triton 3.6 otherwise takes the inner tuples'
constexprs for None after a loop or a branch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import triton.language as tl

from weaver_kernels.backends.triton.drivers import interpreted

Slot = Any  # a constexpr index into `memory`
Number = Any  # an int, or a constexpr one


def _given(x: Any, _semantic: Any = None) -> tl.constexpr:
    """For kernels: `x is not None`, which Triton 3.6 cannot ask of a tuple that holds a None or a dataclass."""
    return tl.constexpr((x.value if isinstance(x, tl.constexpr) else x) is not None)


given = _given if interpreted() else tl.core.builtin(_given)


@dataclass(frozen=True)
class Layout:
    """How a row's columns lie in memory, and how a program holds its chunk of them."""

    run: int  # columns that lie side by side
    unit: int  # divides every stride and the run, and so sets the width of loads
    parts: int = 1
    part: int = 1
    full_parts: int = 0  # leading parts that never reach past the row's end
    stepped: bool = False  # a row is several runs, one for each step
    chunked: bool = False  # a row is several chunks; otherwise `step` leads to each chunk's share of a gradient
    low_plane: int = 0  # see `planes`: how far a column's low half stands from its high half


@dataclass(frozen=True)
class PerNode:
    """float32 (B,S,H,N), padded to whole tiles: a mask would cost the main loops more than the load itself."""

    slot: int
    tile: int


class Rows(NamedTuple):
    """A tensor (B,S,P,N,H,D), by its strides. A row holds one node's columns: every step's head."""

    slot: Slot
    batch: int
    slice: int
    step: int
    node: Number
    head: int
    columns: Number
    layout: Layout
    scales: PerNode | None = None  # if the rows are planes


class Pairs(NamedTuple):
    """A tensor (B,S,H,M,N) or (B,S,H,1,E), by its strides."""

    slot: Slot
    batch: int
    slice: int
    head: int
    query: int
    key: Number
    share: int = 0  # to the next group's share of a gradient; see `Sharing`


class Extent(NamedTuple):
    """What a program needs to find its place."""

    slices: int
    heads: int
    chunks: Number
    queries: int
    keys: int


class Side(NamedTuple):
    """The queries or the keys."""

    rows: Rows  # q or k
    value_rows: Rows | None = None  # out or d_out; v. (Triton's tuples have an attribute `values` of their own.)
    terms: PerNode | None = None  # of the norms
    d_rows: Rows | None = None
    d_values: Rows | None = None
    offsets: Slot = None  # where each node's edges start in `entries`
    entries: Slot = None  # the far ends of this side's edges, or its rows of bits
    positions: Slot = None  # where the keys' edges stand among the queries'


class Pairing(NamedTuple):
    """All that makes a weight out of a query and a key."""

    logit_scale: float
    eps: float
    gain: float = 1.0  # multiplies every weight
    present: Rows | None = None
    bias: Pairs | None = None
    seed: Slot = None
    threshold: int = 0  # of dropout
    weights: Pairs | None = None  # or their gradient
    d_bias: Pairs | None = None  # or its shares
    log_sum_exp: Slot = None
    means: Slot = None  # (B,S,H,chunks,M) of d_scores under the weights
    masses: Slot = None  # (B,S,H,M) inverse sums of the recomputed weights, with a bias


class Sharing(NamedTuple):
    """How the bias's gradient is summed without atomics.

    The items that share a bias (batches, slices, heads and chunks) are dealt into groups. One program takes all of a
    group's items in turn, and adds up their gradients in that group's share.
    """

    groups: Number
    batches: Number  # this and the next two: the size of an axis that shares the bias, and otherwise 1
    slices: Number
    heads: Number


@dataclass(frozen=True)
class Plan:
    """The compile-time settings of one side's programs."""

    own: int
    other: int
    precision: str
    score: str = "tanimoto"
    pairs: str = "all"  # which pairs the mask allows: "all", or those in "bits" or in "edges"
    causal: bool = False
    by_key: bool = False  # programs own keys and visit queries
    exact_weights: bool = False  # see `products.accumulate_derivatives`


class Time(NamedTuple):
    """The temporal factor, whose nodes are steps."""

    q: Rows
    k: Rows
    pairing: Pairing
    plan: Plan


class Transfer(NamedTuple):
    """A tensor that is read, changed a little and written in another layout."""

    source: Rows
    target: Rows


class Vectors(NamedTuple):
    """q or k, and where to store what the products need of each row."""

    rows: Rows
    planes: Rows | None
    terms: PerNode | None


@dataclass(frozen=True)
class Sweep:
    """How a program covers its nodes in blocks of (steps, columns), where the columns run over nodes and lanes."""

    nodes: int
    steps: int
    columns: int
    lanes: int  # of one node: Dv, padded for planes
    precision: str
    score: str  # the spatial one
