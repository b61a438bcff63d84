"""What the layers share: heads, checks, padding, and linear maps that respect the memory layout."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from weaver.nn._linear import linear
from weaver_kernels import SpatialMask


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or isinstance(size, bool):
            raise TypeError(f"{name} must be an int, not {type(size).__name__}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")


def require_probability(dropout: float) -> None:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, not {dropout}")


def require_mask(mask: object) -> None:
    if mask is not None and not isinstance(mask, SpatialMask):
        raise TypeError(f"mask must be a SpatialMask (see SpatialMask.from_dense), not {type(mask).__name__}")


def stored_by_node(x: Tensor) -> bool:
    """Whether x (..., P, N, E) is a transposed view of (..., N, P, E)."""
    return x.stride(-3) < x.stride(-2)


def in_memory_order(project: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`project(x)`. Where x is stored node by node, so is the result, and nothing is copied."""
    if stored_by_node(x):
        return project(x.transpose(-3, -2)).transpose(-3, -2)
    return project(x)


def split_heads(projection: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(..., parts * H * D) as `parts` views (..., H, D)."""
    width = projection.shape[-1] // (parts * heads)
    if parts == 1:  # the gradient of `unbind` is a copy
        return (projection.unflatten(-1, (heads, width)),)
    return projection.unflatten(-1, (parts, heads, width)).unbind(-3)


def project_heads(x: Tensor, weight: Tensor, bias: Tensor | None, heads: int, parts: int = 3) -> tuple[Tensor, ...]:
    """x (..., N, E) under `parts` stacked projections, as `nn.MultiheadAttention` stores them: each (..., N, H, D)."""
    return split_heads(in_memory_order(lambda rows: linear(rows, weight, bias), x), parts, heads)


def without_absent(x: Tensor, present: Tensor | None) -> Tensor:
    """x (B, P, N, E) with zeros for the absent nodes. A product would keep their NaNs, in x or in its gradient."""
    if present is None:
        return x
    if stored_by_node(x):
        return torch.where(present[:, :, None, None], x.transpose(1, 2), 0).transpose(1, 2)
    return torch.where(present[:, None, :, None], x, 0)


class AttentionLayer(nn.Module):
    """A layer of `num_heads` heads, which `out_proj` merges."""

    out_proj: nn.Linear

    def __init__(self, embed_dim: int, num_heads: int) -> None:
        super().__init__()
        require_positive(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim ({embed_dim}) must be divisible by num_heads ({num_heads})")
        self.embed_dim = embed_dim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads

    def extra_repr(self) -> str:
        return f"embed_dim={self.embed_dim}, num_heads={self.num_heads}"

    def _checked_input(self, x: Tensor, present: Tensor | None) -> Tensor:
        """x, with zeros for the absent nodes."""
        if x.ndim != 4 or x.shape[-1] != self.embed_dim:
            raise ValueError(f"x must be (batch, steps, nodes, {self.embed_dim}), not {tuple(x.shape)}")
        if present is None:
            return x
        if not isinstance(present, Tensor) or present.dtype != torch.bool:
            raise TypeError(f"present must be a bool tensor, not {getattr(present, 'dtype', type(present).__name__)}")
        if present.shape != (x.shape[0], x.shape[2]):
            raise ValueError(f"present must be (batch, nodes) = {(x.shape[0], x.shape[2])}, not {tuple(present.shape)}")
        return without_absent(x, present)

    def _batched_bias(self, edge_bias: Tensor, mask: SpatialMask | None, batch: int, length: int) -> Tensor:
        """The bias with a batch axis: (B|1, edges, H) under a mask, and (B|1, H, length, length) otherwise."""
        shape = (self.num_heads, length, length) if mask is None else (mask.num_edges, self.num_heads)
        batched = edge_bias[None] if edge_bias.ndim == len(shape) else edge_bias
        if batched.shape[1:] != shape or (batched.shape[0] != 1 and batched.shape[0] != batch):
            names = "(heads, rows, columns)" if mask is None else "(edges, heads)"
            given = tuple(edge_bias.shape)
            raise ValueError(f"edge_bias must be {names} = {shape}, or have a batch axis of {batch} too, not {given}")
        return batched

    def _merge_heads(self, heads: Tensor, present: Tensor | None) -> Tensor:
        return without_absent(in_memory_order(self.out_proj, heads.flatten(-2)), present)
