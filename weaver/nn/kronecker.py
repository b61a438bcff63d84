"""Attention over all (step, node) pairs, as a Kronecker product of a temporal and a spatial graph per head."""

import torch
from torch import Tensor

from weaver.nn._layer import require_positive, split_heads, stored_by_node
from weaver.nn._linear import Linear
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
        self.temporal_proj = Linear(embed_dim + code_dim, 2 * num_heads * self.key_dim, bias, device, dtype)
        self.spatial_proj = Linear(embed_dim + code_dim, 2 * num_heads * self.key_dim, bias, device, dtype)
        self.v_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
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

    def output_scale(self, steps: int, nodes: int, mask: SpatialMask | None = None) -> float:
        """1 for softmax; for signed scores, (steps * mean allowed neighbours)^-1/2."""
        if self.score == "softmax":
            return 1.0
        mask = self.mask if mask is None else mask
        terms = steps * (nodes if mask is None else mask.num_edges / max(mask.num_nodes, 1))
        return terms**-0.5 if terms > 0 else 1.0

    def forward(
        self,
        x: Tensor,
        step_code: Tensor | None = None,
        node_code: Tensor | None = None,
        *,
        mask: SpatialMask | None = None,
        present: Tensor | None = None,
        edge_bias: Tensor | None = None,
    ) -> Tensor:
        """Attend.

        Args:
            mask: stands in for the layer's own in this call.
            present: bool (B, N). Absent nodes change nothing, whatever they hold, and their own result is zero.
            edge_bias: added to the spatial scores, or under softmax to their logits. It is (edges, H) with a mask, in
                the order of `mask.to_edge_index()`, and (H, N, N) without; either may have a batch axis.
        """
        x = self._checked_input(x, present)
        mask, bias = self._graph(x, mask, present, edge_bias)
        # The values and both averages come from one tensor in memory order, the values first. Autograd then sums the
        # three gradients in a single buffer.
        node_axis = 1 if stored_by_node(x) else 2
        stored = x.movedim(2, node_axis)
        v = self.v_proj(stored).movedim(node_axis, 2).unflatten(-1, (self.num_heads, self.head_dim))
        q_t, k_t, q_s, k_s = self._queries_and_keys(stored, node_axis, step_code, node_code, present)
        scale = self.output_scale(x.shape[1], x.shape[2], mask)
        heads = kronecker_attention(
            q_t, k_t, q_s, k_s, v, score=self.score, scale=scale, eps=self.eps, mask=mask, bias=bias, present=present
        )
        if present is not None and self.score != "softmax":
            terms = x.shape[1] * _mean_neighbors(present, mask, torch.promote_types(x.dtype, torch.float32))
            correction = torch.where(terms > 0, terms, 1).rsqrt() / scale
            heads = heads * correction.to(heads.dtype).view(-1, 1, 1, 1, 1)
        return self._merge_heads(heads, present)

    def factor_maps(
        self,
        x: Tensor,
        step_code: Tensor | None = None,
        node_code: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
        mask: SpatialMask | None = None,
        present: Tensor | None = None,
        edge_bias: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The dense temporal (B, H, P, P) and spatial (B, H, N, N) graphs; a row attends to the columns.

        With `nodes`, M indices, only those rows of the spatial graph are computed: (B, H, M, N).
        """
        x = self._checked_input(x, present)
        mask, bias = self._graph(x, mask, present, edge_bias)
        q_t, k_t, q_s, k_s = self._queries_and_keys(x, 2, step_code, node_code, present)
        if nodes is not None:
            if nodes.ndim != 1 or nodes.dtype != torch.int64 or ((nodes < 0) | (nodes >= x.shape[2])).any():
                raise ValueError(f"nodes must be a vector of int64 indices in [0, {x.shape[2]})")
            q_s = q_s[:, nodes]
            mask, bias = _rows(nodes.to(x.device), mask, bias)
        spatial = factor_scores(q_s, k_s, self.score, self.eps, mask, bias=bias, present=present)
        return factor_scores(q_t, k_t, self.score, self.eps, None), spatial

    def _queries_and_keys(
        self, x: Tensor, node_axis: int, step_code: Tensor | None, node_code: Tensor | None, present: Tensor | None
    ) -> tuple[Tensor, ...]:
        over_nodes, over_steps = _average(x, node_axis), _average(x, 3 - node_axis)
        if present is not None:
            count = present.sum(1, dtype=torch.promote_types(x.dtype, torch.float32)).clamp(min=1)
            over_nodes = (over_nodes * (x.shape[node_axis] / count)[:, None, None]).to(over_nodes.dtype)
        temporal = self.temporal_proj(self._join(over_nodes, step_code, "step_code"))
        of_nodes = self._join(over_steps, node_code, "node_code")
        if present is not None:
            of_nodes = torch.where(present[:, :, None], of_nodes, 0)
        return *split_heads(temporal, 2, self.num_heads), *split_heads(self.spatial_proj(of_nodes), 2, self.num_heads)

    def _join(self, average: Tensor, code: Tensor | None, name: str) -> Tensor:
        if code is None and not self.code_dim:
            return average
        shape = (*average.shape[:2], self.code_dim)
        if code is None or code.shape not in (shape, shape[1:]):
            given = None if code is None else tuple(code.shape)
            raise ValueError(f"with code_dim={self.code_dim}, {name} must be {shape[1:]} or {shape}, not {given}")
        return torch.cat([average, code.to(average.dtype).expand(shape)], dim=-1)


def _average(x: Tensor, axis: int) -> Tensor:
    """`x.mean(axis)`, whose backward pass would divide a tensor of x's size. That of a sum only makes a view."""
    if x.shape[axis] == 1:
        return x.squeeze(axis)
    if x.dtype == torch.float16:  # the sum could overflow
        return x.mean(axis)
    return x.sum(axis) / x.shape[axis]


def _mean_neighbors(present: Tensor, mask: SpatialMask | None, dtype: torch.dtype) -> Tensor:
    """(B,): how many present nodes a present node may attend to, on average."""
    nodes = present.sum(1, dtype=dtype)
    if mask is None:
        return nodes
    sources, targets = mask.to_edge_index()
    return (present[:, sources] & present[:, targets]).sum(1, dtype=dtype) / nodes.clamp(min=1)


def _rows(nodes: Tensor, mask: SpatialMask | None, bias: Tensor | None) -> tuple[SpatialMask | None, Tensor | None]:
    """The mask and bias of those queries alone."""
    if mask is None:
        return None, None if bias is None else bias[:, :, nodes]
    edges = mask.edges()
    first, degree = edges.row_offsets[nodes], edges.row_offsets.diff()[nodes]
    rows = torch.repeat_interleave(degree.long())
    kept = (first + degree - degree.cumsum(0))[rows] + torch.arange(len(rows), device=rows.device)
    of_rows = SpatialMask.from_edge_index(torch.stack([edges.keys[kept], rows]), mask.num_nodes, len(nodes))
    return of_rows, None if bias is None else bias[:, kept]
