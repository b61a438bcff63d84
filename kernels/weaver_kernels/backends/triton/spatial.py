"""Launches of score(q, k) @ v, in either family."""

import math
from typing import Any

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Attention, Gradients, Outputs
from weaver_kernels.backends.triton import launch, tiles
from weaver_kernels.backends.triton.kernels import backward as backward_kernels
from weaver_kernels.backends.triton.kernels import forward as forward_kernels
from weaver_kernels.backends.triton.launch import Plan, Rows

_NORMED_SCORES = ("tanimoto", "cosine")
_TERM_TILES = tiles.Tiles(own=64, other=64, warps=4, stages=1)
_CANCELLING_DEPTH = 8  # in fewer dimensions q and k are often near parallel, and the terms of a gradient cancel


def forward(call: Attention, outputs: Outputs) -> None:
    problem = _Problem(call)
    problem.start(
        forward_kernels.attend,
        "forward",
        q=problem.q,
        k=problem.k,
        v=problem.v,
        out=problem.values(outputs.out),
        log_sum_exp=outputs.log_sum_exp if call.score == "softmax" else None,
        key_terms=problem.key_terms(),
    )


def backward(call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None:
    """Each chunk of columns is an attention problem of its own, whose gradients for q and k add up."""
    problem = _Problem(call)
    softmax, chunks = call.score == "softmax", problem.columns.chunks
    partials = [_chunk_partials(grad, chunks) if chunks > 1 else grad for grad in (grads.q, grads.k)]
    d_q, d_k = (launch.rows(partial, problem.depth, across_steps=False) for partial in partials)
    q, k, v, d_v = problem.q, problem.k, problem.v, problem.values(grads.v)
    upstream = problem.values(_vectorisable(d_out))

    if softmax and problem.family == "short":
        kernel = backward_kernels.differentiate_short_softmax
        problem.start(kernel, "backward_keys", q=q, k=k, v=v, d_out=upstream, d_q=d_q, d_k=d_k, d_v=d_v)
    else:
        shared = {
            "log_sum_exp": outputs.log_sum_exp if softmax else None,
            "query_terms": _per_node(call.q, chunks) if call.score != "dot" else None,
            "key_terms": problem.key_terms(),
        }
        kernel = backward_kernels.differentiate
        problem.start(kernel, "backward_queries", own=(q, upstream), other=(k, v), d_own=d_q, d_v=None, **shared)
        problem.start(kernel, "backward_keys", own=(k, v), other=(q, upstream), d_own=d_k, d_v=d_v, **shared)

    if chunks > 1:
        grads.q.copy_(partials[0].sum(2))
        grads.k.copy_(partials[1].sum(2))


def empty_by_node(like: Tensor, steps: int) -> Tensor:
    """(B,S,steps,N,H,Dv), stored with each node's steps side by side: the rows that the kernels read best."""
    batch, slices, _, nodes, heads, width = like.shape
    shape = (batch, slices, steps, nodes, heads, width)
    return torch.empty_permuted(shape, (0, 1, 4, 3, 2, 5), dtype=like.dtype, device=like.device)


class _Problem:
    """What the launches of one call share."""

    def __init__(self, call: Attention) -> None:
        self.call = call
        self.precision = launch.precision(call.q.dtype)
        self.nodes = max(call.q.shape[2], call.k.shape[2])
        depth, columns = call.q.shape[4], call.v.shape[2] * call.v.shape[5]
        self.family = tiles.family(call.mask, self.nodes, depth, columns, self.precision)
        self.depth, self.columns = tiles.split(depth, self.family), tiles.split(columns, self.family)
        self.q, self.k = launch.rows(call.q, self.depth), launch.rows(call.k, self.depth)
        self.v = self.values(_vectorisable(call.v))

    def values(self, x: Tensor) -> Rows:
        return launch.rows(x, self.columns)

    def key_terms(self) -> Tensor | None:
        """Each key's term in the score, which would otherwise be summed again for every tile of queries."""
        call = self.call
        if call.score not in _NORMED_SCORES:
            return None
        terms = _per_node(call.k, 1)
        plan = launch.constant(Plan, _TERM_TILES.own, _TERM_TILES.other, self.precision, score=call.score)
        per_slice = launch.blocks(call.k.shape[2], _TERM_TILES.own)
        kernel = forward_kernels.store_norm_terms
        launch.start(kernel, _TERM_TILES, call.k, 0, per_slice, x=self.k, terms=terms, eps=call.eps, plan=plan)
        return terms

    def start(self, kernel: Any, name: str, **arguments: Any) -> None:
        call, by_key = self.call, name == "backward_keys"
        own, other = (call.k, call.q) if by_key else (call.q, call.k)
        hopper = launch.is_hopper(own.device)
        work = tiles.Work(name, self.family, self.depth.chunk, self.columns.chunk, self.precision, hopper)
        chosen = tiles.choose(work, self.nodes)
        pairs, offsets, entries = self._pairs(by_key)
        exact_weights = call.score in _NORMED_SCORES and own.shape[4] < _CANCELLING_DEPTH
        plan = launch.constant(
            Plan,
            chosen.own,
            chosen.other,
            self.precision,
            self.columns.chunks,
            call.score,
            pairs,
            by_key,
            exact_weights,
        )
        arguments |= {"mask_offsets": offsets, "mask_entries": entries, "settings": (call.logit_scale, call.eps)}
        per_slice = launch.blocks(own.shape[2], chosen.own) * self.columns.chunks
        launch.start(kernel, chosen, own, other.shape[2], per_slice, plan=plan, **arguments)

    def _pairs(self, by_key: bool) -> tuple[str, Tensor | None, Tensor | None]:
        mask = self.call.mask
        if mask is None:
            return "all", None, None
        bits = mask.bits()
        if bits is not None and self.family == "tiled":
            return "bits", None, bits[int(by_key)]
        edges = mask.edges()
        return ("edges", edges.column_offsets, edges.queries) if by_key else ("edges", edges.row_offsets, edges.keys)


def _vectorisable(x: Tensor) -> Tensor:
    """Values are read once for every tile, so a copy pays where it turns narrow loads (Dv = 19) into wide ones."""
    steps, width = x.shape[2], x.shape[5]
    if width % 4 == 0 or math.gcd(steps * width, 4) == math.gcd(width, 4) or x.stride(2) == width:
        return x
    return empty_by_node(x, steps).copy_(x)


def _per_node(x: Tensor, chunks: int) -> Tensor:
    batch, slices, nodes, heads, _ = x.shape
    return x.new_empty((batch, slices, heads, chunks, nodes), dtype=torch.float32)


def _chunk_partials(grad: Tensor, chunks: int) -> Tensor:
    return grad.new_empty((*grad.shape[:2], chunks, *grad.shape[2:]), dtype=torch.float32)
