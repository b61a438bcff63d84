"""What a kernel backend is given, and what it must provide.

Checks, autograd, fake tensors and allocation of the results stand above it. A backend sees each kind of call once, as
a `Call`, and returns `Passes` that need only addresses to run.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Tensors(NamedTuple):
    """Every tensor of a call; None where it has no such thing. All have q's dtype unless a comment says otherwise.

        w[b,s,h,m,n] = dropout(score(q[b,s,m,h], k[b,s,n,h], bias[b,s,h,m,n])), over the allowed pairs
        u[b,s,i,n,h] = sum over j of out_scale * score(q_t[b,s,i,h], k_t[b,s,j,h]) * v[b,s,j,n,h]
        out[b,s,i,m,h] = sum over n of w[b,s,h,m,n] * u[b,s,i,n,h]

    `kronecker_attention` has S = 1, and neither dropout nor weights. Without q_t and k_t, u = v: that is
    `masked_attention`, with P = 1 and softmax, and the first half of linear attention, with any P and dot scores.
    `tanimoto_scores` has H = 1 and no v, and its `out` is w, as (B,S,1,M,1,N).

    A pair is allowed if the mask has it, its key is present and, in causal `masked_attention`, n <= m. Under softmax
    the bias is added to the logit, and -inf removes the pair; otherwise it is added to the score. A query with no
    pair gives zeros. An absent node's k, v and bias may hold NaN; they add nothing, and their gradients are zero.

    "Pairs" are float32 (B,S,H,M,N) or, with a mask, (B,S,H,1,E) in the order of `Edges.keys`. Pairs that are not
    allowed have a weight of zero and a bias gradient of zero.
    """

    q: Tensor  # (B,S,M,H,D)
    k: Tensor  # (B,S,N,H,D)
    v: Tensor | None = None  # (B,S,P,N,H,Dv)
    q_t: Tensor | None = None  # (B,1,Pq,H,Dt)
    k_t: Tensor | None = None  # (B,1,P,H,Dt)
    bias: Tensor | None = None  # pairs, of which B, S and H may each be 1
    present: Tensor | None = None  # bool (B,S,N)
    seed: Tensor | None = None  # int64 (1,); `plain.dropout` says which pairs it keeps
    mask_index: Tensor | None = None  # `SpatialMask`'s, flat
    mask_bits: Tensor | None = None  # likewise; None if the mask is too sparse to have them
    # The forward pass fills these three. Under softmax the backward pass gets the first two again, and otherwise none.
    out: Tensor | None = None  # (B,S,Pq,M,H,Dv)
    log_sum_exp: Tensor | None = None  # float32 (B,S,H,M), contiguous, in the backend's own units; softmax only
    weights: Tensor | None = None  # pairs: w, after dropout
    # The backward pass reads these two, and fills the rest, which are shaped like their inputs.
    d_out: Tensor | None = None
    d_weights: Tensor | None = None  # laid out like `weights`, and given whenever they were returned
    d_q: Tensor | None = None  # only `tanimoto_scores` may lack d_q or d_k, if nobody needs it
    d_k: Tensor | None = None
    d_v: Tensor | None = None
    d_q_t: Tensor | None = None
    d_k_t: Tensor | None = None
    d_bias: Tensor | None = None  # summed over the axes on which the bias has size 1; None if nobody needs it


class Call(NamedTuple):
    """One kind of call, forward and backward."""

    op: str  # "kronecker_attention", "masked_attention" or "tanimoto_scores"
    score: str
    logit_scale: float  # multiplies q.k under the softmax and dot scores; for q_t.k_t that is Dt**-0.5
    out_scale: float
    eps: float
    causal: bool  # of the temporal factor (j <= i) in `kronecker_attention`, and otherwise of the pairs
    dropout: float  # below 1
    edges: int | None  # None without a mask; a mask may allow no pair at all
    aligned: bool  # whether q, k, v, q_t, k_t, bias and d_out all start on a 16-byte boundary; results always do
    device: torch.device
    # Meta tensors. No axis is empty, but E; one of size 1 has stride 0. Other strides are arbitrary, zero too, except
    # that the last is 1 in all but `present` and a mask's pairs.
    layouts: Tensors


class Passes(NamedTuple):
    """Each writes every element of its results, which start uninitialised, on the call's device and current stream.

    The real tensors that they get lie in memory as `Call.layouts` says, but keep their callers' shapes: read only
    their addresses, or use `as_strided`. They run on every call, so all that can be worked out before has been.
    """

    forward: Callable[[Tensors], None]
    backward: Callable[[Tensors], None]


class KernelBackend(Protocol):
    """A module with these functions."""

    def unavailable(self, device: torch.device) -> str | None:
        """Why it cannot run on that very device, or None."""

    def describe(self) -> str:
        """What it runs on, for `weaver info`."""

    def declines(self, call: Call) -> str | None:
        """Why it does not cover such a call, or None."""

    def configure(self, call: Call) -> Hashable:
        """Which compiled kernels the call runs. Calls with equal configurations differ only in run-time numbers.

        It must not change with every B or N, since `auto` tries each configuration once before trusting it.
        """

    def plan(self, call: Call, configuration: Any) -> Passes:
        """The passes, on the configuration's kernels; a failure to compile or load raises here or in a pass.

        The configuration is the call's own or, in a trial, that of a larger call. The trial has the same strides,
        except in `log_sum_exp`, but B, S, M and N may be smaller (to no less than 33 nodes), and it has another mask,
        with bits if the larger call's has them.
        """
