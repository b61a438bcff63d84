"""torch's attention masks, in the forms that the operators take."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from weaver_kernels import SpatialMask, masked_attention
from weaver_kernels.watching import torch_is_watching

_BLOCKS = -1e4  # models write this, or something lower, for -inf
_BIASED_DENSITY = 0.2  # above it, a bias is cheaper to read where it is than to pick out


class Pairs(NamedTuple):
    """Which pairs attend, and with what bias: the arguments of `masked_attention`."""

    mask: SpatialMask | None = None
    bias: Tensor | None = None
    present: Tensor | None = None
    causal: bool = False

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, dropout: float, scale: float | None = None, weights: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights if they were asked for."""
        options: dict[str, Any] = {"bias": self.bias, "present": self.present, "causal": self.causal}
        if weights:
            return masked_attention(q, k, v, self.mask, scale=scale, dropout=dropout, return_weights=True, **options)
        return masked_attention(q, k, v, self.mask, scale=scale, dropout=dropout, **options), None

    def with_keys(self, mask: Tensor, allows: bool) -> "Pairs":
        """These pairs, under a mask (..., N) of the keys too."""
        present = _as_present(mask, allows)
        if present is not None:
            return self._replace(present=present)
        bias = mask[..., None, None, :] if self.mask is None else mask[..., self.mask.edges().keys, None]
        return self._replace(bias=bias if self.bias is None else self.bias + bias)


def as_bias(mask: Tensor, allows: bool) -> Tensor:
    """A float mask as it is, and a bool mask as 0 and -inf. `allows` is the value that lets a pair attend."""
    if mask.is_floating_point():
        return mask
    return torch.where(mask, 0.0, -math.inf) if allows else torch.where(mask, -math.inf, 0.0)


def _as_present(mask: Tensor, allows: bool) -> Tensor | None:
    """A mask of keys (..., N) as bool, or None if it also holds a bias."""
    if not mask.is_floating_point():
        return mask if allows else ~mask
    if mask.requires_grad or not is_readable(mask):
        return None
    values = _values(mask)
    present = values == 0
    return torch.from_numpy(present) if (present | (values == -math.inf)).all() else None


def as_spatial_mask(mask: Tensor, allows: bool, most_edges: float) -> Pairs | None:
    """A readable mask (M, N) as a `SpatialMask` and a bias on its edges, or None if it allows too many pairs.

    Nothing is kept for the next call: making sure that a mask has not changed would take about as long as this.
    """
    values = _values(mask)
    allowed = values != -math.inf if mask.is_floating_point() else values if allows else ~values
    edges = np.count_nonzero(allowed)
    if edges > most_edges:
        return None
    biased = mask.is_floating_point() and (mask.requires_grad or np.count_nonzero(values == 0) < edges)
    if biased and edges > _BIASED_DENSITY * allowed.size:
        return None
    bias = mask.take(torch.from_numpy(np.flatnonzero(allowed)))[:, None] if biased else None
    return Pairs(SpatialMask.from_dense(torch.from_numpy(allowed)), bias)


def holds_bias(mask: Tensor | None) -> bool:
    """Whether a mask can be seen to do more than allow and block pairs."""
    if mask is None or not mask.is_floating_point() or not is_readable(mask):
        return False
    values = _values(mask)
    return bool(np.count_nonzero(values > _BLOCKS) > np.count_nonzero(values == 0))


def is_readable(mask: Tensor) -> bool:
    """Whether Python may look at its values: not from a GPU, which would have to wait, nor while torch records."""
    return mask.is_cpu and not torch_is_watching() and type(mask) in (Tensor, torch.nn.Parameter)


def _values(mask: Tensor) -> np.ndarray:
    """NumPy compares and counts several times faster than torch does, but has no bfloat16."""
    return (mask.float() if mask.dtype in (torch.bfloat16, torch.float16) else mask).numpy(force=mask.requires_grad)
