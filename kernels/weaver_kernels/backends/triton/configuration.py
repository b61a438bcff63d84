"""Which kernels a call gets, and the limits of what they can take."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.backends.triton import drivers, tiles
from weaver_kernels.backends.triton.tiles import Split, Tiles

VECTOR_BYTES = 16
MOST_FUSED_STEPS = 32  # a longer temporal factor is a product of its own
_WIDEST_HEAD = 256
_LARGEST_COUNT = 2**30  # of nodes, of a row's columns and of programs, which are numbered in 32 bits
_WIDEST_PLANES = 128  # a node's steps and lanes must fit one block, to find their scale
_CANCELLING_DEPTH = 8  # in fewer dimensions q and k are often near parallel, and the terms of a gradient cancel
_DEEPEST_THREE_PRODUCTS = 128  # deeper rows do not fit the registers twice
_FAST_TENSOR_CORES = (80, 90, 100, 103)  # over six times their float32 rate, so that three products beat one
_ROW_TENSORS = ("q", "k", "v", "q_t", "k_t", "out", "d_out", "d_q", "d_k", "d_v", "d_q_t", "d_k_t")
NORMED_SCORES = ("tanimoto", "cosine")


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
    widths: tuple[int, ...]  # D, Dv, Dt, P and Pq
    causal: bool
    shared_bias: bool  # its gradient is a sum
    space: Stage
    long_time: Stage | None

    def unit(self, name: str) -> int:
        return self.units[_ROW_TENSORS.index(name)]


def past_limits(call: Call) -> str | None:
    t = call.layouts
    depth, width, time_depth, steps, out_steps = _widths(t)
    if max(depth, time_depth) > _WIDEST_HEAD:
        return f"it covers queries and keys up to {_WIDEST_HEAD} wide, not {max(depth, time_depth)}"
    batch, slices, queries, heads, _ = t.q.shape
    keys, steps = t.k.shape[2], max(steps, out_steps)
    if t.v is None:
        count = batch * slices * tiles.most_programs(queries, keys)
    else:
        programs = tiles.most_programs(queries + keys, steps * width)
        if t.q_t is not None and steps > MOST_FUSED_STEPS:
            programs = max(programs, tiles.most_programs(2 * steps, keys * width))
        count = max(
            batch * slices * heads * programs, width * (steps if steps <= MOST_FUSED_STEPS else max(steps, keys))
        )
    if max(count, queries, keys) > _LARGEST_COUNT:
        return f"it covers up to {_LARGEST_COUNT} nodes, values in a row, and tiles in a call"
    return None


def configure(call: Call) -> Configuration:
    t, architecture = call.layouts, drivers.active().architecture(call.device)
    depth, width, time_depth, steps, out_steps = widths = _widths(t)
    fused_time = t.q_t is not None and max(steps, out_steps) <= MOST_FUSED_STEPS
    nodes = t.q.shape[2], t.k.shape[2]
    packed = 0 < width <= _WIDEST_PLANES and max(steps, out_steps) <= MOST_FUSED_STEPS and min(nodes) > tiles.SHORT_ROWS
    space = _stage(call, architecture, nodes, depth, out_steps * width, packed)
    long_time = None
    if t.q_t is not None and not fused_time:
        time_call = call._replace(op="masked_attention", edges=None)
        long_time = _stage(time_call, architecture, (out_steps, steps), time_depth, tiles.TIME_CHUNK, False)
    return Configuration(
        op=call.op,
        score=call.score,
        dtype=t.q.dtype,
        architecture=architecture,
        given=tuple(name for name, x in zip(t._fields, t, strict=True) if x is not None and name != "mask_bits"),
        units=tuple(_unit(getattr(t, name), call.aligned) for name in _ROW_TENSORS)
        if t.v is not None
        else _score_units(call),
        widths=widths,
        causal=call.causal,
        shared_bias=t.d_bias is not None
        and (t.d_bias.shape[:3] != (*t.q.shape[:2], t.q.shape[3]) or space.columns.chunks > 1),
        space=space,
        long_time=long_time,
    )


def _widths(t: Tensors) -> tuple[int, int, int, int, int]:
    if t.v is None:
        return t.q.shape[4], 0, 0, 0, 0
    if t.q_t is None:
        return t.q.shape[4], t.v.shape[5], 0, t.v.shape[2], t.v.shape[2]
    return t.q.shape[4], t.v.shape[5], t.q_t.shape[4], t.v.shape[2], t.q_t.shape[2]


def _unit(x: Tensor | None, aligned: bool) -> int:
    return math.gcd(VECTOR_BYTES // x.element_size(), x.shape[-1], *x.stride()[:-1]) if x is not None and aligned else 1


def _score_units(call: Call) -> tuple[int, ...]:
    """A row of scores is read one by one, since its alignment changes with N."""
    return tuple(
        1 if name.endswith("out") else _unit(getattr(call.layouts, name), call.aligned) for name in _ROW_TENSORS
    )


def _stage(call: Call, architecture: int, nodes: tuple[int, int], depth: int, columns: int, packed: bool) -> Stage:
    """`packed` says that `nodewise.prepare` can make planes, and that they would be read often enough to pay."""
    t = call.layouts
    precision = _precision(t.q.dtype, architecture, depth)
    if call.edges is None:
        family = "short" if tiles.fits_one_tile(max(nodes), depth, columns, precision) else "tiled"
    elif t.mask_bits is None or t.bias is not None or t.weights is not None:
        family = "gathered"
    else:
        family = tiles.masked_family(call.edges / math.prod(nodes), columns, precision)
    if precision == "tf32x3" and family != "tiled":  # the others wait for memory, not for products
        precision = "ieee"
    planes = packed and precision == "tf32x3"
    widest = tiles.widest_chunk(
        "planes" if planes else precision, architecture, depth, call.score != "softmax" and t.bias is None
    )
    depths, chunks = tiles.split(depth, family), tiles.split(columns, family, widest)
    names = (
        ("forward", "backward_queries", "backward_keys") if columns else ("scores_forward", *["scores_backward"] * 2)
    )
    work = tiles.Work(
        "", family, depths.chunk, columns and chunks.chunk, "planes" if planes else precision, architecture
    )
    forward, by_query, by_key = (
        tiles.choose(work._replace(kernel=name), *sides)
        for name, sides in zip(names, (nodes, nodes, nodes[::-1]), strict=True)
    )
    return Stage(
        family=family,
        pairs="all" if call.edges is None else "edges" if family == "gathered" else "bits",
        precision=precision,
        planes=planes,
        causal=call.causal and call.op != "kronecker_attention",
        exact_weights=call.score in NORMED_SCORES and (depth < _CANCELLING_DEPTH or not columns),
        depth=depths,
        columns=chunks,
        forward=forward,
        by_query=by_query,
        by_key=by_key,
    )


def _precision(dtype: torch.dtype, architecture: int, depth: int) -> str:
    if dtype != torch.float32:
        return str(dtype).removeprefix("torch.")
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "tf32"
    return (
        "tf32x3"
        if architecture in _FAST_TENSOR_CORES and _CANCELLING_DEPTH <= depth <= _DEEPEST_THREE_PRODUCTS
        else "ieee"
    )
