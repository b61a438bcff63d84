"""Which kernels a call gets, and the limits of what they can take."""

import math
from typing import NamedTuple

import torch

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.backends.triton import drivers, tiles
from weaver_kernels.backends.triton.tiles import Split, Tiles

VECTOR_BYTES = 16
_MOST_FUSED_STEPS = 32  # a longer temporal factor is a product of its own
_WIDEST_HEAD = 256
_LARGEST_COUNT = 2**30  # of nodes, of a row's columns and of programs, which are numbered in 32 bits
_WIDEST_PLANES = 128  # a node's steps and lanes must fit one block, to find their scale
_CANCELLING_DEPTH = 8  # in fewer dimensions q and k are often near parallel, and the terms of a gradient cancel
_DEEPEST_THREE_PRODUCTS = 128  # deeper rows do not fit the registers twice
_FAST_TENSOR_CORES = (80, 90, 100, 103)  # over six times their float32 rate, so that three products beat one
_ROW_TENSORS = ("q", "k", "v", "q_t", "k_t", "out", "d_out", "d_q", "d_k", "d_v", "d_q_t", "d_k_t")
NORMED_SCORES = ("tanimoto", "cosine")


class Widths(NamedTuple):
    """Zero where the call has no such axis."""

    depth: int  # D
    value: int  # Dv
    time_depth: int  # Dt
    steps: int  # P
    out_steps: int  # Pq

    @property
    def most_steps(self) -> int:
        return max(self.steps, self.out_steps)

    @property
    def long_time(self) -> bool:
        return self.time_depth > 0 and self.most_steps > _MOST_FUSED_STEPS


class Stage(NamedTuple):
    """The kernels of one product score(q, k) @ v."""

    family: str  # "tiled", "gathered" or "short"
    pairs: str  # "all", "bits" or "edges"
    precision: str  # "bfloat16", "float16", "tf32", "tf32x3" or "ieee"
    planes: bool  # float32 rows travel as two float16 planes
    causal: bool
    exact_weights: bool
    depth: Split
    columns: Split
    forward: Tiles
    by_query: Tiles
    by_key: Tiles


class Configuration(NamedTuple):
    """All that the kernels know when they are compiled."""

    op: str
    score: str
    dtype: torch.dtype
    architecture: int
    given: tuple[str, ...]  # the tensors that the call has
    units: tuple[int, ...]  # for each of `_ROW_TENSORS`, how many elements may be loaded at once
    widths: Widths
    causal: bool
    shared_bias: bool  # its gradient is a sum
    space: Stage
    long_time: Stage | None

    def unit(self, name: str) -> int:
        return self.units[_ROW_TENSORS.index(name)]


def past_limits(call: Call) -> str | None:
    t, widths = call.layouts, _widths(call.layouts)
    if (depth := max(widths.depth, widths.time_depth)) > _WIDEST_HEAD:
        return f"it covers queries and keys up to {_WIDEST_HEAD} wide, not {depth}"
    batch, slices, queries, heads, _ = t.q.shape
    keys = t.k.shape[2]
    products = [(queries + keys, widths.most_steps * widths.value)] if t.v is not None else [(queries, keys)]
    if widths.long_time:
        products.append((2 * widths.most_steps, keys * widths.value))
    for rows, columns in products:
        if max(rows, columns, batch * slices * heads * tiles.most_programs(rows, columns)) > _LARGEST_COUNT:
            return f"it covers up to {_LARGEST_COUNT} nodes, values in a row, and tiles in a call"
    return None


def configure(call: Call) -> Configuration:
    t, widths, architecture = call.layouts, _widths(call.layouts), drivers.active().architecture(call.device)
    batch, slices, queries, heads, _ = t.q.shape
    nodes = queries, t.k.shape[2]
    # Planes take a pass of their own, which pays only if each row is then read by more than a few others.
    packed = (
        0 < widths.value <= _WIDEST_PLANES and widths.most_steps <= _MOST_FUSED_STEPS and min(nodes) > tiles.SHORT_ROWS
    )
    space = _stage(call, architecture, nodes, widths.depth, widths.out_steps * widths.value, packed)
    long_time = None
    if widths.long_time:
        over_time = call._replace(op="masked_attention", edges=None, layouts=Tensors(t.q, t.k))
        steps = widths.out_steps, widths.steps
        long_time = _stage(over_time, architecture, steps, widths.time_depth, tiles.TIME_CHUNK, False)
    shared_bias = t.d_bias is not None and (t.d_bias.shape[:3] != (batch, slices, heads) or space.columns.chunks > 1)
    return Configuration(
        op=call.op,
        score=call.score,
        dtype=t.q.dtype,
        architecture=architecture,
        given=tuple(name for name, x in zip(t._fields, t, strict=True) if x is not None and name != "mask_bits"),
        units=tuple(_unit(call, name) for name in _ROW_TENSORS),
        widths=widths,
        causal=call.causal,
        shared_bias=shared_bias,
        space=space,
        long_time=long_time,
    )


def _widths(t: Tensors) -> Widths:
    if t.v is None:
        return Widths(t.q.shape[4], 0, 0, 0, 0)
    if t.q_t is None:
        return Widths(t.q.shape[4], t.v.shape[5], 0, t.v.shape[2], t.v.shape[2])
    return Widths(t.q.shape[4], t.v.shape[5], t.q_t.shape[4], t.v.shape[2], t.q_t.shape[2])


def _unit(call: Call, name: str) -> int:
    """A row of scores is read one by one, since its alignment changes with N."""
    x = getattr(call.layouts, name)
    if x is None or not call.aligned or (call.op == "tanimoto_scores" and name in ("out", "d_out")):
        return 1
    return math.gcd(VECTOR_BYTES // x.element_size(), x.shape[-1], *x.stride()[:-1])


def _stage(call: Call, architecture: int, nodes: tuple[int, int], depth: int, columns: int, packed: bool) -> Stage:
    """`packed` says that three float32 products may use planes."""
    t = call.layouts
    precision, reads_pairs = _precision(t.q.dtype, architecture, depth), t.bias is not None or t.weights is not None
    if call.edges is None:
        family = "short" if tiles.fits_one_tile(max(nodes), depth, columns, precision) else "tiled"
    elif t.mask_bits is None or reads_pairs:
        family = "gathered"
    else:
        family = tiles.masked_family(call.edges / math.prod(nodes), columns, precision)
    if precision == "tf32x3" and family != "tiled":  # the others wait for memory, not for products
        precision = "ieee"
    planes = packed and precision == "tf32x3"
    arithmetic = "planes" if planes else precision
    widest = tiles.widest_chunk(arithmetic, architecture, depth, plain=call.score != "softmax" and not reads_pairs)
    depths, chunks = tiles.split(depth, family), tiles.split(columns, family, widest)

    def choose(kernel: str, own: int, other: int) -> Tiles:
        name = kernel if columns else f"scores_{kernel.partition('_')[0]}"
        work = tiles.Work(name, family, depths.chunk, columns and chunks.chunk, arithmetic, architecture, reads_pairs)
        return tiles.choose(work, own, other)

    return Stage(
        family=family,
        pairs="all" if call.edges is None else "edges" if family == "gathered" else "bits",
        precision=precision,
        planes=planes,
        causal=call.causal and call.op != "kronecker_attention",
        exact_weights=call.score in NORMED_SCORES and (depth < _CANCELLING_DEPTH or not columns),
        depth=depths,
        columns=chunks,
        forward=choose("forward", *nodes),
        by_query=choose("backward_queries", *nodes),
        by_key=choose("backward_keys", *reversed(nodes)),
    )


def _precision(dtype: torch.dtype, architecture: int, depth: int) -> str:
    if dtype != torch.float32:
        return str(dtype).removeprefix("torch.")
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "tf32"
    pays = architecture in _FAST_TENSOR_CORES and _CANCELLING_DEPTH <= depth <= _DEEPEST_THREE_PRODUCTS
    return "tf32x3" if pays else "ieee"
