"""A pass, written down: its launches, its scratch, and the addresses that they need."""

import math
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.backends.triton.configuration import VECTOR_BYTES, Configuration, Stage
from weaver_kernels.backends.triton.kernels.arguments import Layout, Pairs, PerNode, Rows, Slot
from weaver_kernels.backends.triton.tiles import Split, Tiles

ONE = tl.constexpr(1)
_SCRATCH = len(Tensors._fields)  # it stands after the call's tensors
_SCRATCH_ALIGNMENT = 256


class Pointer(NamedTuple):
    dtype: torch.dtype
    alignment: int  # in bytes


class Launch(NamedTuple):
    function: Any
    programs: int
    warps: int
    stages: int
    arguments: tuple[Any, ...]  # after `memory`


class Operand(NamedTuple):
    """A tensor (B,S,steps,nodes,H,width), whose last stride is 1."""

    slot: Slot
    batch: int
    slice: int
    step: int
    node: int
    head: int
    steps: int
    width: int
    unit: int  # divides the strides, but for `step` if `by_node`
    by_node: bool = False  # a node's steps lie side by side
    low_plane: int = 0
    scales: PerNode | None = None
    transposed: bool = False  # its steps are the call's nodes, so no kernel may depend on their number

    def rows(self, split: Split) -> Rows:
        """Each node's row of all steps."""
        columns = self.steps * self.width
        run = columns if self.by_node else self.width
        full_parts = 0 if self.transposed else max((columns - (split.chunks - 1) * split.chunk) // split.part, 0)
        stepped, chunked = self.transposed or run < columns, self.transposed or split.chunks > 1
        layout = Layout(
            run, math.gcd(self.unit, run), split.parts, split.part, full_parts, stepped, chunked, self.low_plane
        )
        step, count = 0 if self.by_node else self.step, columns if self.transposed else tl.constexpr(columns)
        return Rows(self.slot, self.batch, self.slice, step, self.node, self.head, count, layout, self.scales)

    def runs(self) -> Rows:
        """Each step of each node by itself."""
        layout = Layout(self.width, math.gcd(self.unit, self.width), low_plane=self.low_plane)
        return Rows(self.slot, self.batch, self.slice, self.step, self.node, self.head, None, layout, self.scales)

    def over_time(self, nodes: int) -> "Operand":
        """With steps for nodes and nodes for steps, as the temporal factor sees it."""
        unit = math.gcd(self.unit, self.width)
        return self._replace(step=self.node, node=self.step, steps=nodes, unit=unit, by_node=False, transposed=True)


class Schedule:
    """Whatever a kernel knows when it is compiled must come from the configuration, since a trial's call is smaller."""

    def __init__(self, call: Call, configuration: Configuration) -> None:
        self.call, self.configuration = call, configuration
        self.batch, self.slices, _, self.heads, _ = call.layouts.q.shape
        self.problems = self.batch * self.slices * self.heads
        self.addresses: list[tuple[int, int]] = []  # for each slot, a tensor and a number of bytes into it
        self.pointers: list[Pointer] = []
        self.launches: list[Launch] = []
        self.scratch_bytes = 0

    def launch(self, function: Any, programs: int, tiles: Tiles, /, **arguments: Any) -> None:
        ordered = tuple(arguments[name] for name in function.arg_names[1:])
        self.launches.append(Launch(function, programs, tiles.warps, tiles.stages, ordered))

    def slot(self, name: str, first: int = 0, unit: int = 1) -> Slot:
        """One of the call's tensors, from its element `first` on; None if it has no such tensor."""
        layout = getattr(self.call.layouts, name)
        if layout is None:
            return None
        dtype = torch.uint8 if layout.dtype == torch.bool else layout.dtype
        return self._slot(Tensors._fields.index(name), first * dtype.itemsize, Pointer(dtype, unit * dtype.itemsize))

    def scratch(self, elements: int, dtype: torch.dtype = torch.float32) -> Slot:
        first = self.scratch_bytes
        self.scratch_bytes += round_up(max(elements, 1) * dtype.itemsize, _SCRATCH_ALIGNMENT)
        return self._slot(_SCRATCH, first, Pointer(dtype, VECTOR_BYTES))

    def per_node(self, nodes: int, stage: Stage) -> PerNode:
        tile = max(max(chosen.own, chosen.other) for chosen in (stage.forward, stage.by_query, stage.by_key))
        return PerNode(self.scratch(self.problems * round_up(nodes, tile)).value, tile)

    def operand(self, name: str) -> Operand:
        layout: Tensor = getattr(self.call.layouts, name)
        unit, strides = self.configuration.unit(name), layout.stride()
        steps, step = (layout.shape[2], strides[2]) if layout.dim() == 6 else (1, 0)
        slot = self.slot(name, unit=unit)
        return Operand(slot, strides[0], strides[1], step, strides[-3], strides[-2], steps, layout.shape[-1], unit)

    def by_node(self, steps: int, nodes: int, width: int, *, planes: bool = False) -> Operand:
        """Scratch in the rows that the kernels read best."""
        dtype = torch.float16 if planes else self.configuration.dtype
        unit = VECTOR_BYTES // dtype.itemsize
        if planes and steps == 1:  # padding with zeros moves no column, and makes the loads wide
            width = round_up(width, unit)
        plane = round_up(steps * width, unit)
        node = 2 * plane if planes else plane
        slot, head = self.scratch(self.problems * nodes * node, dtype), nodes * node
        rows = Operand(slot, *self._outer_strides(head), width, node, head, steps, width, unit, by_node=True)
        return rows._replace(low_plane=plane, scales=self.per_node(nodes, self.configuration.space)) if planes else rows

    def shares(self, chunks: int, nodes: int, width: int) -> Operand:
        """float32 scratch for each chunk's share of d_q or d_k."""
        step, unit = nodes * width, math.gcd(VECTOR_BYTES // 4, width)
        slot, head = self.scratch(self.problems * chunks * step), chunks * step
        return Operand(slot, *self._outer_strides(head), step, width, head, 1, width, unit)

    def pairs(self, name: str) -> Pairs | None:
        layout = getattr(self.call.layouts, name)
        if layout is None:
            return None
        batch, slice_, head, query, key = layout.stride()
        return Pairs(self.slot(name), batch, slice_, head, query, ONE if self.call.edges is None else key)

    def present(self) -> Rows | None:
        if self.call.layouts.present is None:
            return None
        batch, slice_, node = self.call.layouts.present.stride()
        return Rows(self.slot("present"), batch, slice_, 0, node, 0, None, Layout(1, 1))

    def _outer_strides(self, head: int) -> tuple[int, int]:
        return self.slices * self.heads * head, self.heads * head

    def _slot(self, source: int, offset: int, pointer: Pointer) -> Slot:
        self.addresses.append((source, offset))
        self.pointers.append(pointer)
        return tl.constexpr(len(self.pointers) - 1)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return blocks(count, size) * size
