# mypy: disable-error-code="no-untyped-def"
"""All that is done node by node, in one launch before the spatial product and one after its gradients.

A program owns `sweep.nodes` nodes of one head, and does each job whose arguments are not None. It is usually a single
warp: several would each repeat the products with the 16 x 16 temporal factor.
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, pairs, planes, products, rules, temporal
from weaver_kernels.backends.triton.kernels.arguments import given


@triton.jit
def prepare(memory, extent, queries, keys, present, eps, time, steps, values, upstream, sweep: tl.constexpr):
    """Stores norm terms and planes of q and k, u = factor @ v (or v itself, without `time`) and a copy of d_out."""
    place = _locate(memory, extent, sweep)
    _prepare_vectors(queries, place, None, extent.queries, eps, sweep)
    _prepare_vectors(keys, place, present, extent.keys, eps, sweep)
    if given(values):
        _pad_scales(values.target, place, extent.keys)
    if given(time):
        factor = temporal.factor(time, place, steps)
        for done in range(0, sweep.nodes * sweep.lanes, sweep.columns):
            v = _load(values.source, place, present, done, extent.keys, 0, steps[1], sweep)
            u = products.product(factor.to(v.dtype), v, None, tl.constexpr(sweep.precision)) * time.pairing.gain
            _store(values.target, u, place, done, extent.keys, 0, steps[0], sweep)
    elif given(values):
        _copy(values, place, present, extent.keys, steps[1], sweep)
    if given(upstream):
        _pad_scales(upstream.target, place, extent.queries)
        _copy(upstream, place, None, extent.queries, steps[0], sweep)


@triton.jit
def finish(memory, extent, sums, present, time, steps, v, d_v, shares, sweep: tl.constexpr):
    """Sums the chunks' shares of d_q and d_k. From d_u, stores d_v and a share of the temporal factor's gradient."""
    place = _locate(memory, extent, sweep)
    if given(sums):
        _sum_chunks(sums[0], place, extent.queries, extent.chunks, sweep)
        _sum_chunks(sums[1], place, extent.keys, extent.chunks, sweep)
    if given(time):
        transposed = tl.trans(temporal.factor(time, place, steps))
        d_factor = tl.full((sweep.steps, sweep.steps), 0.0, tl.float32)
        for done in range(0, sweep.nodes * sweep.lanes, sweep.columns):
            d_u = _load(d_v.source, place, None, done, extent.keys, 0, steps[0], sweep)
            values = _load(v, place, present, done, extent.keys, 0, steps[1], sweep)
            unmixed = (
                products.product(transposed.to(d_u.dtype), d_u, None, tl.constexpr(sweep.precision)) * time.pairing.gain
            )
            _store(d_v.target, unmixed, place, done, extent.keys, 0, steps[1], sweep)
            d_factor = products.product(d_u, tl.trans(values), d_factor, tl.constexpr(sweep.precision))
        lanes = tl.arange(0, sweep.steps)
        start = temporal.share(shares, place, _tile_count(extent, sweep), place.tile, sweep.steps)
        tl.store(start + lanes[:, None] * sweep.steps + lanes[None, :], d_factor)


@triton.jit
def _tile_count(extent, sweep: tl.constexpr):
    return blocks.tile_count(tl.maximum(extent.queries, extent.keys), sweep.nodes)


@triton.jit
def _locate(memory, extent, sweep: tl.constexpr):
    return blocks.locate(memory, extent, _tile_count(extent, sweep), 1)


@triton.jit
def _prepare_vectors(x, place, present, count, eps, sweep: tl.constexpr):
    nodes = place.tile * sweep.nodes + tl.arange(0, sweep.nodes)
    block = blocks.load_rows(x.rows, place, nodes, pairs.present_keys(place, present, nodes, nodes < count))
    if x.terms is not None:
        terms = rules.norm_terms(block, eps, sweep)
        tl.store(blocks.padded_per_node(x.terms, place, count, nodes), terms, nodes < count)
        blocks.store_padding(x.terms, place, count, 1.0)  # so that no score is 0 / 0
    if given(x.planes):
        planes.store(x.planes, place, count, nodes, nodes < count, block)


@triton.jit
def _pad_scales(x, place, count):
    if x.scales is not None:
        blocks.store_padding(x.scales, place, count, 0.0)


@triton.jit
def _sum_chunks(gradient, place, count, chunks, sweep: tl.constexpr):
    nodes = place.tile * sweep.nodes + tl.arange(0, sweep.nodes)
    starts = blocks.row_starts(gradient.source, place, nodes)
    total, ones = blocks.zero_rows(gradient.source, sweep.nodes), tl.full((sweep.nodes,), 1.0, tl.float32)
    for _ in range(chunks):
        total = blocks.add_scaled_rows(total, ones, blocks.load_from(gradient.source, place, starts, nodes < count))
        starts += gradient.source.step
    blocks.store_rows(gradient.target, place, nodes, nodes < count, total)


@triton.jit
def _copy(transfer, place, present, count, steps, sweep: tl.constexpr):
    for first_step in range(0, steps, sweep.steps):
        for done in range(0, sweep.nodes * sweep.lanes, sweep.columns):
            block = _load(transfer.source, place, present, done, count, first_step, steps, sweep)
            _store(transfer.target, block, place, done, count, first_step, steps, sweep)


@triton.jit
def _block(x, place, present, done, count, first_step, steps, sweep: tl.constexpr):
    """Pointers (sweep.steps, sweep.columns), and which of them are inside the tensor and present."""
    columns = done + tl.arange(0, sweep.columns)
    nodes, lanes = place.tile * sweep.nodes + columns // sweep.lanes, columns % sweep.lanes
    inside = (nodes < count) & (columns < sweep.nodes * sweep.lanes) & (lanes < x.layout.run)
    rows = first_step + tl.arange(0, sweep.steps)
    pointers = (blocks.row_starts(x, place, nodes) + lanes)[None, :] + (rows.to(tl.int64) * x.step)[:, None]
    return pointers, (rows < steps)[:, None] & pairs.present_keys(place, present, nodes, inside)[None, :]


@triton.jit
def _load(x, place, present, done, count, first_step, steps, sweep: tl.constexpr):
    pointers, inside = _block(x, place, present, done, count, first_step, steps, sweep)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def _store(target, block, place, done, count, first_step, steps, sweep: tl.constexpr):
    """For planes, the block must hold all of its nodes' steps and lanes."""
    pointers, inside = _block(target, place, None, done, count, first_step, steps, sweep)
    if target.scales is None:
        tl.store(pointers, block.to(pointers.dtype.element_ty), inside)
    else:
        held: tl.constexpr = sweep.columns // sweep.lanes
        by_node = tl.reshape(block, (sweep.steps, held, sweep.lanes))
        scales, inverses = planes.scales_for(tl.max(tl.max(tl.abs(by_node), 0), 1))
        nodes = place.tile * sweep.nodes + done // sweep.lanes + tl.arange(0, held)
        tl.store(blocks.padded_per_node(target.scales, place, count, nodes), scales, nodes < count)
        high, low = planes.split(tl.reshape(by_node * inverses[None, :, None], (sweep.steps, sweep.columns)))
        tl.store(pointers, high, inside)
        tl.store(pointers + target.layout.low_plane, low, inside)
