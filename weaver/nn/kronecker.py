"""Attention over all (step, node) pairs, as a Kronecker product of a temporal and a spatial graph per head."""

import torch
from torch import Tensor, nn

from weaver.nn._layer import in_memory_order, require_positive, stored_by_node
from weaver.nn._masked import MaskedLayer
from weaver_kernels import SCORES, SpatialMask, factor_scores, kronecker_attention


class KroneckerAttention(MaskedLayer):
    """Multi-head Kronecker attention: (B, P, N, E) -> (B, P, N, E), for any P and N.

    Temporal queries and keys are projected from x averaged over nodes, and spatial ones from x averaged over steps.
    Each key projection starts equal to its query projection, so Tanimoto and cosine self-edges start at 1.

    Args:
        score: "tanimoto", "softmax", "cosine" or "dot".
        key_dim: the width of each head's queries and keys; `embed_dim // num_heads` by default.
        code_dim: if positive, every call takes a `step_code` (P, code_dim) and a `node_code` (N, code_dim), each with
            or without a leading batch axis. They join the averages, so that the graphs can depend on identity.
        mask: the allowed spatial edges; it fixes N, and makes the cost linear in the number of edges.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        score: str = "tanimoto",
        key_dim: int | None = None,
        code_dim: int = 0,
        mask: SpatialMask | None = None,
        eps: float = 1e-6,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(embed_dim, num_heads)
        if score not in SCORES:
            raise ValueError(f"score must be one of {', '.join(SCORES)}, not {score!r}")
        if code_dim < 0:
            raise ValueError(f"code_dim must be at least 0, not {code_dim}")
        self.score = score
        self.key_dim = self.head_dim if key_dim is None else key_dim
        require_positive(key_dim=self.key_dim)
        self.code_dim = code_dim
        self.eps = eps
        self.temporal_proj = nn.Linear(embed_dim + code_dim, 2 * num_heads * self.key_dim, bias, device, dtype)
        self.spatial_proj = nn.Linear(embed_dim + code_dim, 2 * num_heads * self.key_dim, bias, device, dtype)
        self.v_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj = nn.Linear(embed_dim, embed_dim, bias, device, dtype)
        self.mask = mask
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for projection in (self.temporal_proj, self.spatial_proj, self.v_proj, self.out_proj):
            projection.reset_parameters()
            if projection.bias is not None:
                projection.bias.zero_()
        for projection in (self.temporal_proj, self.spatial_proj):
            queries, keys = projection.weight.chunk(2)
            keys.copy_(queries)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, score={self.score!r}, key_dim={self.key_dim}, code_dim={self.code_dim}"

    def output_scale(self, steps: int, nodes: int) -> float:
        """1 for softmax; for signed scores, (steps * mean allowed neighbours)^-1/2."""
        if self.score == "softmax":
            return 1.0
        neighbors = nodes if self.mask is None else self.mask.num_edges / max(self.mask.num_nodes, 1)
        terms = steps * neighbors
        return terms**-0.5 if terms > 0 else 1.0

    def forward(self, x: Tensor, step_code: Tensor | None = None, node_code: Tensor | None = None) -> Tensor:
        q_t, k_t, q_s, k_s = self._queries_and_keys(x, step_code, node_code)
        v = in_memory_order(self.v_proj, x).unflatten(-1, (self.num_heads, self.head_dim))
        scale = self.output_scale(x.shape[1], x.shape[2])
        heads = kronecker_attention(q_t, k_t, q_s, k_s, v, score=self.score, scale=scale, eps=self.eps, mask=self.mask)
        return self._merge_heads(heads)

    def factor_maps(
        self,
        x: Tensor,
        step_code: Tensor | None = None,
        node_code: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The dense temporal (B, H, P, P) and spatial (B, H, N, N) graphs; a row attends to the columns.

        With `nodes`, M indices, only those rows of the spatial graph are computed: (B, H, M, N).
        """
        q_t, k_t, q_s, k_s = self._queries_and_keys(x, step_code, node_code)
        temporal = factor_scores(q_t, k_t, self.score, self.eps, None)
        if nodes is None:
            return temporal, factor_scores(q_s, k_s, self.score, self.eps, self.mask)
        if nodes.ndim != 1 or nodes.dtype != torch.int64 or ((nodes < 0) | (nodes >= x.shape[2])).any():
            raise ValueError(f"nodes must be a vector of int64 indices in [0, {x.shape[2]})")
        if self.mask is None:
            return temporal, factor_scores(q_s[:, nodes], k_s, self.score, self.eps, None)
        source, target = self.mask.to_edge_index()
        spatial = temporal.new_zeros(x.shape[0], self.num_heads, len(nodes), x.shape[2])
        for row, node in enumerate(nodes.tolist()):
            neighbors = source[target == node]
            scores = factor_scores(q_s[:, [node]], k_s[:, neighbors], self.score, self.eps, None)
            spatial[:, :, row, neighbors] = scores[:, :, 0]
        return temporal, spatial

    def _queries_and_keys(self, x: Tensor, step_code: Tensor | None, node_code: Tensor | None) -> tuple[Tensor, ...]:
        self._check_input(x)
        # A mean's gradient is laid out in the order of its axes, and adding tensors of unlike layout is slow.
        if stored_by_node(x):
            by_node = x.transpose(1, 2)
            over_nodes, over_steps = by_node.mean(1), by_node.mean(2)
        else:
            over_nodes, over_steps = x.mean(2), x.mean(1)
        temporal = self.temporal_proj(self._join(over_nodes, step_code, "step_code"))
        spatial = self.spatial_proj(self._join(over_steps, node_code, "node_code"))
        return *self._split_heads(temporal, 2), *self._split_heads(spatial, 2)

    def _join(self, average: Tensor, code: Tensor | None, name: str) -> Tensor:
        if code is None and not self.code_dim:
            return average
        shape = (*average.shape[:2], self.code_dim)
        if code is None or code.shape not in (shape, shape[1:]):
            given = None if code is None else tuple(code.shape)
            raise ValueError(f"with code_dim={self.code_dim}, {name} must be {shape[1:]} or {shape}, not {given}")
        return torch.cat([average, code.to(average.dtype).expand(shape)], dim=-1)
