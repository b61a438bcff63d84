# mypy: disable-error-code="no-untyped-def"
"""The gradients of score(q, k) @ v, without atomics: some programs own queries, and others own keys.

Each chunk of columns is an attention problem of its own, whose gradients for q, k and the bias add up.
"""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import bias as bias_gradient
from weaver_kernels.backends.triton.kernels import blocks, dropout, pairs, products, rules
from weaver_kernels.backends.triton.kernels.arguments import given


@triton.jit
def differentiate(memory, extent, own, other, pairing, sharing, plan: tl.constexpr):
    """One side. Under softmax the queries go first, since they leave their means for the keys."""
    tiles = blocks.tile_count(extent.keys if plan.by_key else extent.queries, plan.own)
    if not given(sharing):
        _side(blocks.locate(memory, extent, tiles, extent.chunks), extent, own, other, pairing, None, 0, plan)
    else:
        first, span = bias_gradient.own_items(extent, sharing, tiles)
        for taken in range(0, span, sharing.groups):
            item = first + taken
            place = bias_gradient.locate_item(memory, extent, sharing, tiles, item)
            _side(place, extent, own, other, pairing, sharing, item, plan)
            tl.debug_barrier()  # the next item reads what other threads stored


@triton.jit
def differentiate_both(memory, extent, queries, keys, pairing, by_query: tl.constexpr, by_key: tl.constexpr):
    """Under a signed score neither side waits for the other. The keys, which take longer, start first."""
    key_tiles = blocks.tile_count(extent.keys, by_key.own)
    place = blocks.locate(memory, extent, key_tiles + blocks.tile_count(extent.queries, by_query.own), extent.chunks)
    if place.tile < key_tiles:
        _side(place, extent, keys, queries, pairing, None, 0, by_key)
    else:
        _side(blocks.with_tile(place, place.tile - key_tiles), extent, queries, keys, pairing, None, 0, by_query)


@triton.jit
def _side(place, extent, own, other, pairing, sharing, item, plan: tl.constexpr):
    """Under softmax, a query's mean of d_scores under its weights is found as the keys go by, from the very numbers
    that it is subtracted from. The usual d_out . out would carry the rounding of a 16-bit output.
    """
    own_count, other_count = extent.queries, extent.keys
    if plan.by_key:
        own_count, other_count = other_count, own_count
    tile = pairs.own_tile(place, extent, pairing, plan)
    own_rows = products.load(own.rows, place, own_count, tile.nodes, tile.present)
    own_values = products.load(own.value_rows, place, own_count, tile.nodes, tile.present)
    d_rows = blocks.zero_rows(own.rows, plan.own)
    zeros = tl.full((plan.own,), 0.0, tl.float32)
    if plan.by_key:
        d_values = blocks.zero_rows(own.d_values, plan.own)
    if plan.score == "softmax":
        means = place.memory[pairing.means] + (place.problem * extent.chunks + place.chunk) * extent.queries
        if not plan.by_key:
            log_sums = tl.load(blocks.per_node(pairing.log_sum_exp, place, own_count, tile.nodes), tile.exists, 0.0)
            mean, mass = zeros, zeros
            weighted_keys = blocks.zero_rows(own.rows, plan.own)
    elif plan.score != "dot":
        own_terms = tl.load(blocks.padded_per_node(own.terms, place, own_count, tile.nodes))
        summed_pulls = zeros

    first, end, cursor = pairs.begin(place, extent, own, tile, plan, given(sharing))
    for done in range(first, end, plan.other):
        visit = pairs.step(place, own, pairing, tile, cursor, done, end, plan)
        other_rows = products.load(other.rows, place, other_count, visit.nodes, visit.present)
        other_values = products.load(other.value_rows, place, other_count, visit.nodes, visit.present)
        bias = pairs.load(pairing.bias, place, tile, visit, plan)
        dots = products.dots(own.rows, own_rows, other_rows, plan)
        d_scores = products.dots(own.value_rows, own_values, other_values, plan)

        if plan.score == "softmax":
            logits = rules.logits(dots, bias, visit.allowed, pairing)
            d_scores = _before_dropout(d_scores, place, extent, pairing, tile, visit, plan)
            if plan.by_key:
                scores = rules.exp(logits - _by_query(pairing.log_sum_exp, place, extent, visit), pairing)
                if pairing.masses is not None:
                    scores *= _by_query(pairing.masses, place, extent, visit)
                d_dots = scores * (d_scores - tl.load(means + visit.nodes, visit.present, 0.0)[None, :])
                d_bias = d_dots
                scores = dropout.drop(scores, place, extent, pairing, tile.nodes, visit.nodes, plan)
            else:
                scores = rules.exp(logits - log_sums[:, None], pairing)
                mass += tl.sum(scores, 1)
                shift = tl.sum(scores * (d_scores - mean[:, None]), 1) / rules.nonzero(mass)
                mean += shift
                d_dots = scores * (d_scores - mean[:, None])
                d_rows = blocks.add_scaled_rows(d_rows, -shift, weighted_keys)  # moves earlier keys to the new mean
                weighted_keys = products.add_weighted(other.rows, weighted_keys, scores, other_rows, plan)
        else:
            d_bias = pairs.restrict(d_scores, visit, pairing, plan)
            if plan.score == "dot":
                scores, d_dots = dots * pairing.logit_scale, d_bias
            else:
                terms = tl.load(blocks.padded_per_node(other.terms, place, other_count, visit.nodes))
                scores, factors = rules.normed_scores(dots, own_terms, terms, plan)
                d_dots, pulls = rules.normed_derivatives(d_bias, scores, factors, plan)
                summed_pulls += tl.sum(pulls, 1)
            if given(pairing.bias):
                scores += bias
            scores = pairs.restrict(scores, visit, pairing, plan)

        if given(sharing):
            bias_gradient.add_gradient(d_bias * pairing.gain, place, pairing.d_bias, sharing, item, tile, visit, plan)
        d_rows = products.add_weighted(other.rows, d_rows, d_dots, other_rows, plan, True)
        if plan.by_key:
            d_values = products.add_weighted(other.value_rows, d_values, scores, other_values, plan)

    if plan.score == "softmax" or plan.score == "dot":
        d_rows = blocks.scale_all(d_rows, pairing.logit_scale)
    else:
        d_rows = rules.add_pulls(d_rows, summed_pulls, own_terms, products.as_block(own.rows, own_rows), plan)
    if plan.by_key:
        blocks.store_rows(own.d_values, place, tile.nodes, tile.exists, blocks.scale_all(d_values, pairing.gain))
    elif plan.score == "softmax":
        tl.store(means + tile.nodes, mean, tile.exists)
        if pairing.masses is not None:  # Beside a bias such as -1e9, the log-sum-exp has lost the sum.
            inverses = 1.0 / rules.nonzero(mass)
            d_rows = blocks.scale_rows(d_rows, inverses)
            masses = blocks.per_node(pairing.masses, place, own_count, tile.nodes)
            tl.store(masses, inverses, tile.exists & (place.chunk == 0))
    blocks.store_rows(own.d_rows, place, tile.nodes, tile.exists, blocks.scale_all(d_rows, pairing.gain))


@triton.jit
def _by_query(slot, place, extent, visit):
    return tl.load(blocks.per_node(slot, place, extent.queries, visit.nodes), visit.present, 0.0)[None, :]


@triton.jit
def _before_dropout(d_scores, place, extent, pairing, tile, visit, plan: tl.constexpr):
    """The gradient of softmax's own result, but for the gain. The first chunk takes that of the returned weights."""
    if given(pairing.weights):
        d_weights = pairs.load(pairing.weights, place, tile, visit, plan)
        d_scores += tl.where(visit.allowed & (place.chunk == 0), d_weights, 0.0)
    return dropout.drop(d_scores, place, extent, pairing, tile.nodes, visit.nodes, plan)


@triton.jit
def differentiate_short_softmax(memory, extent, queries, keys, pairing, sharing, plan: tl.constexpr):
    """Every gradient of an unmasked slice that is one tile, from one reading of its inputs."""
    if not given(sharing):
        _short_softmax(blocks.locate(memory, extent, 1, extent.chunks), extent, queries, keys, pairing, None, 0, plan)
    else:
        first, span = bias_gradient.own_items(extent, sharing, 1)
        for taken in range(0, span, sharing.groups):
            item = first + taken
            place = bias_gradient.locate_item(memory, extent, sharing, 1, item)
            _short_softmax(place, extent, queries, keys, pairing, sharing, item, plan)
            tl.debug_barrier()


@triton.jit
def _short_softmax(place, extent, queries, keys, pairing, sharing, item, plan: tl.constexpr):
    tile = pairs.own_tile(place, extent, pairing, plan)
    first, end, cursor = pairs.begin(place, extent, queries, tile, plan, True)
    visit = pairs.step(place, queries, pairing, tile, cursor, first, end, plan)
    q = blocks.load_rows(queries.rows, place, tile.nodes, tile.exists)
    k = blocks.load_rows(keys.rows, place, visit.nodes, visit.present)
    d_out = blocks.load_rows(queries.value_rows, place, tile.nodes, tile.exists)
    d_scores = products.inner_products(
        d_out, blocks.load_rows(keys.value_rows, place, visit.nodes, visit.present), plan
    )
    d_scores = _before_dropout(d_scores, place, extent, pairing, tile, visit, plan)

    bias = pairs.load(pairing.bias, place, tile, visit, plan)
    logits = rules.logits(products.inner_products(q, k, plan), bias, visit.allowed, pairing)
    scores = rules.tile_softmax(logits, pairing)
    d_logits = rules.tile_softmax_derivatives(d_scores, scores) * pairing.gain
    if given(sharing):
        bias_gradient.add_gradient(d_logits, place, pairing.d_bias, sharing, item, tile, visit, plan)

    scores = dropout.drop(scores, place, extent, pairing, tile.nodes, visit.nodes, plan)
    d_v = products.accumulate(
        blocks.zero_rows(keys.value_rows, plan.other), tl.trans(scores), d_out, tl.constexpr(plan.precision)
    )
    blocks.store_rows(keys.d_values, place, visit.nodes, visit.exists, blocks.scale_all(d_v, pairing.gain))
    d_dots = d_logits * pairing.logit_scale
    d_q = products.accumulate_derivatives(blocks.zero_rows(queries.rows, plan.own), d_dots, k, plan)
    blocks.store_rows(queries.d_rows, place, tile.nodes, tile.exists, d_q)
    d_k = products.accumulate_derivatives(blocks.zero_rows(keys.rows, plan.other), tl.trans(d_dots), q, plan)
    blocks.store_rows(keys.d_rows, place, visit.nodes, visit.exists, d_k)
