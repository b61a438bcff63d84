# mypy: disable-error-code="no-untyped-def"
"""out = score(q, k) @ v, for a tile of queries and a chunk of columns."""

import triton
import triton.language as tl

from weaver_kernels.backends.triton.kernels import blocks, pairs, rules

_LOWEST = tl.constexpr(-3.0e38)  # finite, so that a tile with no allowed pair gives no inf - inf


@triton.jit
def store_norm_terms(extent, x, terms, eps, plan: tl.constexpr):
    """terms is (B,S,H,N)."""
    count, _ = blocks.counts(extent)
    place, nodes, present = blocks.own_tile(extent, plan)
    found = rules.norm_terms(blocks.load_rows(x, place, nodes, present), eps, plan)
    tl.store(terms + place.problem * count + nodes, found, present)


@triton.jit(do_not_specialize=pairs.MASK_ARGUMENTS)
def attend(extent, q, k, v, out, log_sum_exp, key_terms, mask_offsets, mask_entries, settings, plan: tl.constexpr):
    logit_scale, eps = settings
    query_count, key_count = blocks.counts(extent)
    place, queries, present = blocks.own_tile(extent, plan)
    q_rows = blocks.load_rows(q, place, queries, present)
    total = blocks.zero_rows(v, plan.own)
    if plan.score == "softmax":
        peak = tl.full((plan.own,), _LOWEST, tl.float32)
        mass = tl.full((plan.own,), 0.0, tl.float32)
    elif plan.score != "dot":
        query_terms = rules.norm_terms(q_rows, eps, plan)

    count, cursor = pairs.begin(extent, place, queries, present, mask_offsets, mask_entries, plan)
    for done in range(0, count, plan.other):
        keys, key_present, allowed = pairs.step(cursor, done, count, plan)
        k_rows, values = blocks.load_rows(k, place, keys, key_present), blocks.load_rows(v, place, keys, key_present)
        dots = blocks.inner_products(q_rows, k_rows, plan)
        if plan.score == "softmax":
            logits = rules.logits(dots, allowed, logit_scale)
            new_peak = tl.maximum(peak, tl.max(logits, 1))
            decay = tl.exp2(peak - new_peak)
            scores = tl.exp2(logits - new_peak[:, None])
            peak, mass = new_peak, mass * decay + tl.sum(scores, 1)
            total = blocks.scale_rows(total, decay)
        else:
            if plan.score == "dot":
                scores = dots * logit_scale
            else:
                terms = tl.load(key_terms + place.problem * key_count + keys, key_present, 0.0)
                scores, _d_dot, _d_norm = rules.normed_score(dots, query_terms, terms, plan)
            if plan.pairs != "all":  # padding needs no mask: a key of zeros scores 0
                scores = tl.where(allowed, scores, 0.0)
        total = blocks.accumulate(total, scores, values, plan)

    if plan.score == "softmax":
        mass = rules.nonzero(mass)
        total = blocks.scale_rows(total, 1.0 / mass)
        tl.store(
            log_sum_exp + place.problem * query_count + queries, peak + tl.log2(mass), present & (place.chunk == 0)
        )
    blocks.store_rows(out, place, queries, present, total)
