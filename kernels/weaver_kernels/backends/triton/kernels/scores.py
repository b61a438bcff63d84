# mypy: disable-error-code="no-untyped-def"
"""The tiled family's score stage, written out, and its gradients. `matrix` is (B,S,M,N)."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, rules


@triton.jit
def score(extent, q, k, matrix, eps, plan: tl.constexpr):
    query_count, key_count = blocks.counts(extent)
    key_tiles = (key_count - 1) // plan.other + 1
    place = blocks.locate(extent, ((query_count - 1) // plan.own + 1) * key_tiles, 1)
    queries = place.tile // key_tiles * plan.own + tl.arange(0, plan.own)
    keys = place.tile % key_tiles * plan.other + tl.arange(0, plan.other)
    query_present, key_present = queries < query_count, keys < key_count
    q_rows, k_rows = blocks.load_rows(q, place, queries, query_present), blocks.load_rows(k, place, keys, key_present)
    dots = blocks.inner_products(q_rows, k_rows, plan)
    query_terms, key_terms = rules.norm_terms(q_rows, eps, plan), rules.norm_terms(k_rows, eps, plan)
    scores, _d_dot, _d_norm = rules.normed_score(dots, query_terms, key_terms, plan)
    pointers = blocks.row_starts(matrix, place, queries)[:, None] + keys[None, :]
    tl.store(pointers, scores.to(matrix.start.dtype.element_ty), query_present[:, None] & key_present[None, :])


@triton.jit
def differentiate(extent, q, k, d_q, d_k, matrix, eps, plan: tl.constexpr):
    """A slice's first programs own its queries, and the rest its keys."""
    query_count, key_count = blocks.counts(extent)
    query_tiles = (query_count - 1) // plan.own + 1
    place = blocks.locate(extent, query_tiles + (key_count - 1) // plan.own + 1, 1)
    if place.tile < query_tiles:
        _differentiate_side(extent, place, place.tile, q, k, d_q, matrix, eps, plan, False)
    else:
        _differentiate_side(extent, place, place.tile - query_tiles, k, q, d_k, matrix, eps, plan, True)


@triton.jit
def _differentiate_side(extent, place, tile, own, other, d_own, matrix, eps, plan: tl.constexpr, by_key: tl.constexpr):
    own_count, other_count = blocks.counts(extent)
    if by_key:
        own_count, other_count = other_count, own_count
    tl.assume(other_count > 0)  # see `pairs.begin`
    nodes = tile * plan.own + tl.arange(0, plan.own)
    present = nodes < own_count
    own_rows = blocks.load_rows(own, place, nodes, present)
    own_terms = rules.norm_terms(own_rows, eps, plan)
    d_rows = blocks.zero_rows(own, plan.own)
    d_norms = tl.full((plan.own,), 0.0, tl.float32)
    for done in range(0, other_count, plan.other):
        others = done + tl.arange(0, plan.other)
        other_present = others < other_count
        other_rows = blocks.load_rows(other, place, others, other_present)
        if by_key:
            pointers = blocks.row_starts(matrix, place, others)[None, :] + nodes[:, None]
        else:
            pointers = blocks.row_starts(matrix, place, nodes)[:, None] + others[None, :]
        d_scores = tl.load(pointers, present[:, None] & other_present[None, :], 0.0).to(tl.float32)
        dots = blocks.inner_products(own_rows, other_rows, plan)
        _scores, d_dot, d_norm = rules.normed_score(dots, own_terms, rules.norm_terms(other_rows, eps, plan), plan)
        d_norms += tl.sum(d_scores * d_norm, 1)
        d_rows = blocks.accumulate_derivatives(d_rows, d_scores * d_dot, other_rows, plan)
    blocks.store_rows(d_own, place, nodes, present, blocks.add_scaled_rows(d_rows, 2.0 * d_norms, own_rows))
