# mypy: disable-error-code="no-untyped-def"
"""out = score(q, k) @ v, for a tile of queries and a chunk of columns."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, dropout, pairs, products, rules
from weaver_kernels.backends.triton.kernels.arguments import given


@triton.jit
def attend(memory, extent, queries, keys, pairing, plan: tl.constexpr):
    place = blocks.locate(memory, extent, blocks.tile_count(extent.queries, plan.own), extent.chunks)
    tile = pairs.own_tile(place, extent, pairing, plan)
    q = products.load(queries.rows, place, extent.queries, tile.nodes, tile.exists)
    total = blocks.zero_rows(queries.value_rows, plan.own)
    if plan.score == "softmax":
        peak = tl.full((plan.own,), rules.LOWEST, tl.float32)
        mass = tl.full((plan.own,), 0.0, tl.float32)
    elif plan.score != "dot":
        query_terms = rules.norm_terms(products.as_block(queries.rows, q), pairing.eps, plan)

    first, end, cursor = pairs.begin(place, extent, queries, tile, plan, False)
    for done in range(first, end, plan.other):
        visit = pairs.step(place, queries, pairing, tile, cursor, done, end, plan)
        k = products.load(keys.rows, place, extent.keys, visit.nodes, visit.present)
        values = products.load(keys.value_rows, place, extent.keys, visit.nodes, visit.present)
        bias = pairs.load(pairing.bias, place, tile, visit, plan)
        dots = products.dots(keys.rows, q, k, plan)
        if plan.score == "softmax":
            logits = rules.logits(dots, bias, visit.allowed, pairing)
            new_peak = tl.maximum(peak, tl.max(logits, 1))
            decay = rules.exp(peak - new_peak, pairing)
            scores = rules.exp(logits - new_peak[:, None], pairing)
            peak, mass = new_peak, mass * decay + tl.sum(scores, 1)
            scores = dropout.drop(scores, place, extent, pairing, tile.nodes, visit.nodes, plan)
            total = blocks.scale_rows(total, decay)
        else:
            if plan.score == "dot":
                scores = dots * pairing.logit_scale
            else:
                terms = tl.load(blocks.padded_per_node(keys.terms, place, extent.keys, visit.nodes))
                scores, _factors = rules.normed_scores(dots, query_terms, terms, plan)
            if given(pairing.bias):
                scores += bias
            scores = pairs.restrict(scores, visit, pairing, plan)
        total = products.add_weighted(keys.value_rows, total, scores, values, plan)

    if plan.score == "softmax":
        mass = rules.nonzero(mass)
        total = blocks.scale_rows(total, pairing.gain / mass)
        log_sum_exp = blocks.per_node(pairing.log_sum_exp, place, extent.queries, tile.nodes)
        tl.store(log_sum_exp, peak + rules.log(mass, pairing), tile.exists & (place.chunk == 0))
    else:
        total = blocks.scale_all(total, pairing.gain)
    blocks.store_rows(queries.value_rows, place, tile.nodes, tile.exists, total)
    if given(pairing.weights):  # noqa: SIM102, since only this condition is known when compiling
        if place.chunk == 0:
            _store_weights(place, extent, queries, keys, pairing, tile, q, peak, pairing.gain / mass, plan)


@triton.jit
def _store_weights(place, extent, queries, keys, pairing, tile, q, peak, factors, plan: tl.constexpr):
    """A second visit, since a weight is known only once its whole row has been seen."""
    first, end, cursor = pairs.begin(place, extent, queries, tile, plan, True)
    for done in range(first, end, plan.other):
        visit = pairs.step(place, queries, pairing, tile, cursor, done, end, plan)
        dots = products.dots(
            keys.rows, q, products.load(keys.rows, place, extent.keys, visit.nodes, visit.present), plan
        )
        logits = rules.logits(dots, pairs.load(pairing.bias, place, tile, visit, plan), visit.allowed, pairing)
        weights = rules.exp(logits - peak[:, None], pairing) * factors[:, None]
        weights = dropout.drop(weights, place, extent, pairing, tile.nodes, visit.nodes, plan)
        pointers, inside = pairs.pointers(pairing.weights, place, tile, visit, plan)
        tl.store(pointers, pairs.for_storing(weights, visit, plan), inside)
