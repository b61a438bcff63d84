# mypy: disable-error-code="no-untyped-def"
"""Tanimoto scores, written out, and their gradients. `pairing.weights` holds the scores or their gradient."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, pairs, products, rules
from weaver_kernels.backends.triton.kernels.arguments import given


@triton.jit
def score(memory, extent, queries, keys, pairing, plan: tl.constexpr):
    key_tiles = blocks.tile_count(extent.keys, plan.other)
    spot = blocks.locate(memory, extent, blocks.tile_count(extent.queries, plan.own) * key_tiles, 1)
    place = blocks.with_tile(spot, spot.tile // key_tiles)
    tile = pairs.own_tile(place, extent, pairing, plan)
    visit = pairs.step(place, queries, pairing, tile, (), spot.tile % key_tiles * plan.other, extent.keys, plan)
    q = blocks.load_rows(queries.rows, place, tile.nodes, tile.exists)
    k = blocks.load_rows(keys.rows, place, visit.nodes, visit.exists)
    query_terms, key_terms = rules.norm_terms(q, pairing.eps, plan), rules.norm_terms(k, pairing.eps, plan)
    scores, _factors = rules.normed_scores(products.inner_products(q, k, plan), query_terms, key_terms, plan)
    pointers, inside = pairs.pointers(pairing.weights, place, tile, visit, plan)
    tl.store(pointers, scores.to(pointers.dtype.element_ty), inside)


@triton.jit
def differentiate_scores(memory, extent, queries, keys, pairing, by_query: tl.constexpr, by_key: tl.constexpr):
    """A slice's first programs own its queries, and the rest its keys. A side that needs no gradient has none."""
    query_tiles = blocks.tile_count(extent.queries, by_query.own) if given(queries.d_rows) else 0
    key_tiles = blocks.tile_count(extent.keys, by_key.own) if given(keys.d_rows) else 0
    place = blocks.locate(memory, extent, query_tiles + key_tiles, 1)
    if place.tile < query_tiles:
        if given(queries.d_rows):
            _side(place, extent, queries, keys, pairing, by_query)
    elif given(keys.d_rows):
        _side(blocks.with_tile(place, place.tile - query_tiles), extent, keys, queries, pairing, by_key)


@triton.jit
def _side(place, extent, own, other, pairing, plan: tl.constexpr):
    tile = pairs.own_tile(place, extent, pairing, plan)
    own_rows = blocks.load_rows(own.rows, place, tile.nodes, tile.exists)
    own_terms = rules.norm_terms(own_rows, pairing.eps, plan)
    d_rows = blocks.zero_rows(own.rows, plan.own)
    summed_pulls = tl.full((plan.own,), 0.0, tl.float32)
    first, end, cursor = pairs.begin(place, extent, own, tile, plan, True)
    for done in range(first, end, plan.other):
        visit = pairs.step(place, own, pairing, tile, cursor, done, end, plan)
        other_rows = blocks.load_rows(other.rows, place, visit.nodes, visit.exists)
        d_scores = pairs.load(pairing.weights, place, tile, visit, plan)
        dots = products.inner_products(own_rows, other_rows, plan)
        other_terms = rules.norm_terms(other_rows, pairing.eps, plan)
        scores, factors = rules.normed_scores(dots, own_terms, other_terms, plan)
        d_dots, pulls = rules.normed_derivatives(d_scores, scores, factors, plan)
        summed_pulls += tl.sum(pulls, 1)
        d_rows = products.accumulate_derivatives(d_rows, d_dots, other_rows, plan)
    d_rows = rules.add_pulls(d_rows, summed_pulls, own_terms, own_rows, plan)
    blocks.store_rows(own.d_rows, place, tile.nodes, tile.exists, d_rows)
