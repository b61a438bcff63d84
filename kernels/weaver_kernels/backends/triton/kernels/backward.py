# mypy: disable-error-code="no-untyped-def"
"""The gradients of score(q, k) @ v, without atomics: one pass owns queries, then another owns keys."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, pairs, rules


@triton.jit(do_not_specialize=pairs.MASK_ARGUMENTS)
def differentiate(
    extent, own, other, d_own, d_v, log_sum_exp, query_terms, key_terms, mask_offsets, mask_entries, settings,
    plan: tl.constexpr,
):  # fmt: skip
    """`own` and `other` are (q, d_out) and (k, v), or the reverse in the pass by key, which also gives d_v.

    The pass by query leaves one number for each query and chunk in `query_terms`: its norm term or, under softmax,
    the mean of d_scores under its weights. That mean is found as the keys go by, from the very numbers that it is
    subtracted from. The usual d_out . out would carry the rounding of a 16-bit output.
    """
    logit_scale, eps = settings
    own_count, other_count = blocks.counts(extent)
    place, nodes, present = blocks.own_tile(extent, plan)
    query_count = other_count if plan.by_key else own_count
    if plan.score != "dot":
        query_terms += (place.problem * plan.chunks + place.chunk) * query_count
    own_rows = blocks.load_rows(own[0], place, nodes, present)
    own_values = blocks.load_rows(own[1], place, nodes, present)
    d_rows = blocks.zero_rows(own[0], plan.own)
    zeros = tl.full((plan.own,), 0.0, tl.float32)
    if plan.by_key:
        d_values = blocks.zero_rows(own[1], plan.own)
    if plan.score == "softmax":
        log_sum_exp += place.problem * query_count
        if not plan.by_key:
            own_log_sum = tl.load(log_sum_exp + nodes, present, 0.0)
            own_terms, mass = zeros, zeros
            weighted_keys = blocks.zero_rows(own[0], plan.own)
    elif plan.score != "dot":
        own_terms, d_norms = rules.norm_terms(own_rows, eps, plan), zeros
        other_terms = query_terms if plan.by_key else key_terms + place.problem * other_count

    count, cursor = pairs.begin(extent, place, nodes, present, mask_offsets, mask_entries, plan)
    for done in range(0, count, plan.other):
        others, other_present, allowed = pairs.step(cursor, done, count, plan)
        other_rows = blocks.load_rows(other[0], place, others, other_present)
        other_values = blocks.load_rows(other[1], place, others, other_present)
        dots = blocks.inner_products(own_rows, other_rows, plan)
        d_scores = blocks.inner_products(own_values, other_values, plan)

        if plan.score == "softmax":
            logits = rules.logits(dots, allowed, logit_scale)
            if plan.by_key:
                scores = tl.exp2(logits - tl.load(log_sum_exp + others, other_present, 0.0)[None, :])
                d_dots = scores * (d_scores - tl.load(query_terms + others, other_present, 0.0)[None, :])
            else:
                scores = tl.exp2(logits - own_log_sum[:, None])
                mass += tl.sum(scores, 1)
                shift = tl.sum(scores * (d_scores - own_terms[:, None]), 1) / rules.nonzero(mass)
                own_terms += shift
                d_dots = scores * (d_scores - own_terms[:, None])
                d_rows = blocks.add_scaled_rows(d_rows, -shift, weighted_keys)  # moves earlier keys to the new mean
                weighted_keys = blocks.accumulate(weighted_keys, scores, other_rows, plan)
        else:
            if plan.pairs != "all":
                d_scores = tl.where(allowed, d_scores, 0.0)
            if plan.score == "dot":
                scores, d_dots = dots * logit_scale, d_scores
            else:
                terms = tl.load(other_terms + others, other_present, 0.0)
                scores, d_dot, d_norm = rules.normed_score(dots, own_terms, terms, plan)
                d_dots = d_scores * d_dot
                d_norms += tl.sum(d_scores * d_norm, 1)
            if plan.pairs != "all":
                scores = tl.where(allowed, scores, 0.0)

        if plan.by_key:
            d_values = blocks.accumulate(d_values, scores, other_values, plan)
        d_rows = blocks.accumulate_derivatives(d_rows, d_dots, other_rows, plan)

    if plan.score == "softmax" or plan.score == "dot":
        d_rows = blocks.scale_rows(d_rows, zeros + logit_scale)
    else:
        d_rows = blocks.add_scaled_rows(d_rows, 2.0 * d_norms, own_rows)
    blocks.store_rows(d_own, place, nodes, present, d_rows)
    if plan.by_key:
        blocks.store_rows(d_v, place, nodes, present, d_values)
    elif plan.score != "dot":
        tl.store(query_terms + nodes, own_terms, present)


@triton.jit
def differentiate_short_softmax(
    extent, q, k, v, d_out, d_q, d_k, d_v, mask_offsets, mask_entries, settings, plan: tl.constexpr
):
    """All three gradients of an unmasked slice that is one tile, from one reading of its inputs."""
    logit_scale, _eps = settings
    _key_count, query_count = blocks.counts(extent)
    place, keys, key_present = blocks.own_tile(extent, plan)
    queries = tl.arange(0, plan.other)
    query_present = queries < query_count
    q_rows, k_rows = blocks.load_rows(q, place, queries, query_present), blocks.load_rows(k, place, keys, key_present)
    upstream = blocks.load_rows(d_out, place, queries, query_present)
    d_scores = blocks.inner_products(upstream, blocks.load_rows(v, place, keys, key_present), plan)

    logits = rules.logits(blocks.inner_products(q_rows, k_rows, plan), key_present[None, :], logit_scale)
    scores = tl.exp2(logits - tl.max(logits, 1)[:, None])
    scores *= (1.0 / tl.sum(scores, 1))[:, None]
    d_dots = scores * (d_scores - tl.sum(scores * d_scores, 1)[:, None]) * logit_scale

    d_values = blocks.accumulate(blocks.zero_rows(v, plan.own), tl.trans(scores), upstream, plan)
    blocks.store_rows(d_v, place, keys, key_present, d_values)
    d_queries = blocks.accumulate_derivatives(blocks.zero_rows(q, plan.other), d_dots, k_rows, plan)
    blocks.store_rows(d_q, place, queries, query_present, d_queries)
    d_keys = blocks.accumulate_derivatives(blocks.zero_rows(k, plan.own), tl.trans(d_dots), q_rows, plan)
    blocks.store_rows(d_k, place, keys, key_present, d_keys)
