"""Describing tensors and grids to the kernels, and starting them.

Triton compiles a kernel anew whenever an integer in a tuple turns 1 or a multiple of 16, or stops being one, and
strides do that as N changes. So sizes and strides travel multiplied by 16, and what is known of their alignment
travels apart, in a `Layout`.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from weaver_kernels.backends.triton import interpreted
from weaver_kernels.backends.triton.tiles import Split, Tiles

LONGEST_GRID = 2**30
_VECTOR_BYTES = 16


@dataclass(frozen=True, eq=False)
class Layout:
    """What a kernel knows of a tensor when it is compiled. A row holds one node's columns: every step's head."""

    columns: int
    run: int  # columns that lie side by side in memory
    unit: int  # divides every stride and the run, and so sets the width of loads
    chunks: int
    parts: int
    part: int


class Rows(NamedTuple):
    """A tensor (B,S,P,N,H,D), with its strides counted in sixteenths of the layout's unit."""

    start: Tensor
    batch: int
    slice: int
    step: int
    node: int
    head: int
    layout: Any  # a constexpr `Layout`


class Extent(NamedTuple):
    """What a program needs to find its place. Each field is multiplied by 16."""

    first_program: int
    slices: int
    heads: int
    own_count: int
    other_count: int


@dataclass(frozen=True, eq=False)
class Plan:
    """The compile-time settings of a launch."""

    own: int
    other: int
    precision: str
    chunks: int = 1
    score: str = "tanimoto"
    pairs: str = "all"  # which pairs are allowed: "all", or those in "bits" or in "edges"
    by_key: bool = False  # programs own keys and visit queries
    exact_weights: bool = False  # see `blocks.accumulate_derivatives`


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: dict[str, Any]
    tiles: Tiles


@functools.cache
def constant(kind: type, *fields: Any, **named: Any) -> Any:
    """One constexpr for each value, which makes Triton's look-up of the compiled kernel cheap."""
    value = kind(*fields, **named)
    return value if interpreted() else tl.constexpr(value)  # the interpreter does not look inside a constexpr


def rows(x: Tensor, split: Split, *, across_steps: bool = True) -> Rows:
    """x is (B,S,P,N,H,D), or (B,S,N,H,D) for one step. Unless `across_steps`, a row holds a single step."""
    shape, strides = x.shape, [stride if size > 1 else 0 for size, stride in zip(x.shape, x.stride(), strict=True)]
    if len(shape) == 5:
        strides.insert(2, 0)
    columns = run = shape[-1]
    if across_steps and len(shape) == 6:
        columns *= shape[2]
        if strides[2] == run:
            run, strides[2] = columns, 0
    unit = math.gcd(_VECTOR_BYTES // x.element_size(), run, *strides[:5])
    batch, slice_, step, node, head = (stride // unit * 16 for stride in strides[:5])
    return Rows(x, batch, slice_, step, node, head, constant(Layout, columns, run, unit, *split))


def precision(dtype: torch.dtype) -> str:
    if dtype == torch.float32:
        return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
    return "float16" if dtype == torch.float16 else "bfloat16"


@functools.cache
def is_hopper(device: torch.device) -> bool:
    """The interpreter takes Hopper's tiles."""
    return device.type == "cpu" or torch.cuda.get_device_capability(device)[0] == 9


def start(kernel: Any, tiles: Tiles, own: Tensor, other_count: int, per_slice: int, /, **arguments: Any) -> None:
    """Run `per_slice` programs for each batch, slice and head of `own` (B,S,N,H,D), on its device's current stream."""
    batch, slices, own_count, heads, _ = own.shape
    programs = batch * slices * heads * per_slice
    with torch.cuda.device(own.get_device()):  # does nothing for -1, the CPU
        for first in range(0, programs, LONGEST_GRID):
            extent = Extent(16 * first, 16 * slices, 16 * heads, 16 * own_count, 16 * other_count)
            run(Launch(kernel, min(programs - first, LONGEST_GRID), {"extent": extent, **arguments}, tiles))


def run(launch: Launch) -> None:
    launch.kernel[(launch.programs,)](**launch.arguments, num_warps=launch.tiles.warps, num_stages=launch.tiles.stages)


def blocks(count: int, size: int) -> int:
    return -(-count // size)
