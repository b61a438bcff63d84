"""What the layers share: heads, checks, and linear maps that respect the memory layout."""

from collections.abc import Callable

from torch import Tensor, nn


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or isinstance(size, bool):
            raise TypeError(f"{name} must be an int, not {type(size).__name__}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")


def stored_by_node(x: Tensor) -> bool:
    """Whether x (B, P, N, E) is a transposed view of (B, N, P, E)."""
    return x.stride(1) < x.stride(2)


def in_memory_order(linear: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`linear(x)`. Where x is stored node by node, so is the result, and nothing is copied."""
    if stored_by_node(x):
        return linear(x.transpose(1, 2)).transpose(1, 2)
    return linear(x)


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

    def _check_input(self, x: Tensor) -> None:
        if x.ndim != 4 or x.shape[-1] != self.embed_dim:
            raise ValueError(f"x must be (batch, steps, nodes, {self.embed_dim}), not {tuple(x.shape)}")

    def _split_heads(self, projection: Tensor, parts: int) -> tuple[Tensor, ...]:
        """(..., parts * H * D) as `parts` views (..., H, D)."""
        width = projection.shape[-1] // (parts * self.num_heads)
        return projection.unflatten(-1, (parts, self.num_heads, width)).unbind(-3)

    def _merge_heads(self, heads: Tensor) -> Tensor:
        return in_memory_order(self.out_proj, heads.flatten(-2))
