# mypy: disable-error-code="no-untyped-def"
"""A temporal factor of a few steps. It is one tile, and cheaper to work out where it is needed than to launch for."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, products, rules


@triton.jit
def _load(time, place, steps):
    """q_t, k_t, and which pairs of steps are allowed. `steps` is (Pq, P)."""
    lanes = tl.arange(0, time.plan.own)
    allowed = (lanes < steps[0])[:, None] & (lanes < steps[1])[None, :]
    if time.plan.causal:
        allowed &= lanes[None, :] <= lanes[:, None]
    q, k = (
        blocks.load_rows(time.q, place, lanes, lanes < steps[0]),
        blocks.load_rows(time.k, place, lanes, lanes < steps[1]),
    )
    return q, k, allowed


@triton.jit
def _normed_scores(q, k, dots, eps, plan: tl.constexpr):
    query_terms, key_terms = rules.norm_terms(q, eps, plan), rules.norm_terms(k, eps, plan)
    scores, factors = rules.normed_scores(dots, query_terms, key_terms, plan)
    return scores, factors, query_terms, key_terms


@triton.jit
def factor(time, place, steps):
    """(Pq, P) without the gain, padded with zeros."""
    q, k, allowed = _load(time, place, steps)
    dots = products.inner_products(q, k, time.plan)
    if time.plan.score == "softmax":
        scores = rules.tile_softmax(rules.logits(dots, 0.0, allowed, time.pairing), time.pairing)
    elif time.plan.score == "dot":
        scores = dots * time.pairing.logit_scale
    else:
        scores = _normed_scores(q, k, dots, time.pairing.eps, time.plan)[0]
    return tl.where(allowed, scores, 0.0)


@triton.jit
def share(slot, place, tiles, tile, size: tl.constexpr):
    """Where a tile of nodes leaves its share of the factor's gradient, in a contiguous (B,H,tiles,size,size)."""
    return place.memory[slot] + (place.problem * tiles + tile) * (size * size)


@triton.jit
def differentiate_time(memory, extent, time, shares, tiles, d_q, d_k, group: tl.constexpr):
    """`extent` counts steps. A program sums one head's shares, `group` at a time, and gives d_q_t and d_k_t."""
    size: tl.constexpr = time.plan.own
    place = blocks.locate(memory, extent, 1, 1)
    total = tl.full((group, size * size), 0.0, tl.float32)
    for done in tl.range(0, tiles, group, num_stages=3):
        taken = (done + tl.arange(0, group))[:, None]
        total += tl.load(
            share(shares, place, tiles, taken, size) + tl.arange(0, size * size)[None, :], taken < tiles, 0.0
        )

    q, k, allowed = _load(time, place, (extent.queries, extent.keys))
    d_scores = tl.where(allowed, tl.reshape(tl.sum(total, 0), (size, size)) * time.pairing.gain, 0.0)
    dots = products.inner_products(q, k, time.plan)
    d_queries, d_keys = blocks.zero_rows(time.q, size), blocks.zero_rows(time.k, size)
    if time.plan.score == "softmax":
        scores = rules.tile_softmax(rules.logits(dots, 0.0, allowed, time.pairing), time.pairing)
        d_dots = rules.tile_softmax_derivatives(d_scores, scores) * time.pairing.logit_scale
    elif time.plan.score == "dot":
        d_dots = d_scores * time.pairing.logit_scale
    else:
        scores, factors, query_terms, key_terms = _normed_scores(q, k, dots, time.pairing.eps, time.plan)
        d_dots, pulls = rules.normed_derivatives(d_scores, scores, factors, time.plan)
        d_queries = rules.add_pulls(d_queries, tl.sum(pulls, 1), query_terms, q, time.plan)
        d_keys = rules.add_pulls(d_keys, tl.sum(pulls, 0), key_terms, k, time.plan)
    lanes = tl.arange(0, size)
    d_queries = products.accumulate(d_queries, d_dots, blocks.widen(k), "ieee")
    blocks.store_rows(d_q, place, lanes, lanes < extent.queries, d_queries)
    d_keys = products.accumulate(d_keys, tl.trans(d_dots), blocks.widen(q), "ieee")
    blocks.store_rows(d_k, place, lanes, lanes < extent.keys, d_keys)
