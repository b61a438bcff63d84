"""What a kernel backend is given, and what it must provide.

Checks, autograd, fake tensors and allocation of the results stand above it. Every tensor that it receives has unit
stride on its last axis (unless that has size 1) and any strides, zero too, on the others; no axis is empty.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from weaver_kernels.mask import SpatialMask


class Need(NamedTuple):
    """What decides whether a backend can serve a call."""

    op: str  # "kronecker_attention", "masked_attention" or "tanimoto_scores"
    score: str
    masked: bool
    depth: int  # head width of q and k
    width: int  # head width of v
    dtype: torch.dtype
    device_type: str

    @staticmethod
    def of(op: str, score: str, q: Tensor, v: Tensor, mask: SpatialMask | None) -> Need:
        return Need(op, score, mask is not None, q.shape[-1], v.shape[-1], q.dtype, q.device.type)


class Attention(NamedTuple):
    """out[b,s,i,m,h] = sum over n of score(q[b,s,m,h], k[b,s,n,h]) * u[b,s,i,n,h], with u = temporal @ v.

    `kronecker_attention` has S = 1. `masked_attention` has P = 1, the softmax score and no temporal factor.
    """

    q: Tensor  # (B,S,M,H,D)
    k: Tensor  # (B,S,N,H,D)
    v: Tensor  # (B,S,P,N,H,Dv)
    temporal: Tensor | None  # (B,H,Pq,P) float32, contiguous; None means u = v
    mask: SpatialMask | None  # may allow no pair at all
    score: str
    logit_scale: float  # multiplies q.k under the softmax and dot scores only
    eps: float


class Outputs(NamedTuple):
    """What the forward pass fills. The backward pass gets them again for softmax; otherwise it must not read them."""

    out: Tensor  # (B,S,Pq,M,H,Dv)
    log_sum_exp: Tensor  # (B,S,H,M) float32, contiguous, in the backend's own units; empty but for softmax


class Gradients(NamedTuple):
    """What the backward pass fills, shaped like the inputs."""

    q: Tensor
    k: Tensor
    v: Tensor
    temporal: Tensor  # float32, contiguous; empty without a temporal factor


class Scores(NamedTuple):
    """The Tanimoto scores (B,S,M,N) of all pairs."""

    q: Tensor  # (B,S,M,D)
    k: Tensor  # (B,S,N,D)
    eps: float


class KernelBackend(Protocol):
    """A module with these functions. Each pass writes every element of its results, which start uninitialised."""

    def unavailable(self, device_type: str) -> str | None:
        """Why it cannot run on such a device here, or None. Called often, so cached."""

    def describe(self) -> str:
        """What it runs on, for `weaver info`."""

    def declines(self, need: Need) -> str | None:
        """Why it does not cover such a call, or None. A pure function, traced by `torch.compile`."""

    def attention_forward(self, call: Attention, outputs: Outputs) -> None: ...

    def attention_backward(self, call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None: ...

    def scores_forward(self, call: Scores, out: Tensor) -> None: ...

    def scores_backward(self, call: Scores, d_out: Tensor, d_q: Tensor, d_k: Tensor) -> None: ...
