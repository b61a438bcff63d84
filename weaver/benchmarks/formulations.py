"""The operators as an expert would write them in plain PyTorch.

Unlike the `torch` backend, these keep 16-bit scores in 16 bits, which is less accurate and faster.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from weaver_kernels import SpatialMask

EPS = 1e-6
# Applies a spatial factor: q, k (B,N,H,D) and u (B,P,N,H,Dv) -> (B,P,N,H,Dv).
Spatial = Callable[[Tensor, Tensor, Tensor], Tensor]


class Graph(NamedTuple):
    """A mask as the peers take it."""

    edge_index: Tensor  # (2,E): keys, then queries
    nodes: int


def squared_norms(x: Tensor) -> Tensor:
    return x.square().sum(-1, keepdim=True)


def from_dots(dots: Tensor, q_norms: Tensor, k_norms: Tensor) -> Tensor:
    return dots / (q_norms + EPS + k_norms - dots)


def tanimoto(q: Tensor, k: Tensor) -> Tensor:
    return from_dots(q @ k.mT, squared_norms(q), squared_norms(k).mT)


def prescaled(q: Tensor, k: Tensor, score: str) -> tuple[Tensor, Tensor]:
    """Queries and keys whose dot products are the cosine scores, the dot scores or the softmax logits."""
    if score == "cosine":
        return q * (squared_norms(q) + EPS).rsqrt(), k * (squared_norms(k) + EPS).rsqrt()
    return (q, k) if score == "tanimoto" else (q * q.shape[-1] ** -0.5, k)


def dense_scores(q: Tensor, k: Tensor, score: str, allowed: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """(...,N,H,D) -> (...,H,N,N)."""
    q, k = prescaled(q.transpose(-3, -2), k.transpose(-3, -2), score)
    return _normalised(tanimoto(q, k) if score == "tanimoto" else q @ k.mT, score, allowed, bias, dim=-1)


def kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor) -> Tensor:
    return _over_nodes(lambda columns: a_s @ columns, _over_time(a_t, v))


def kronecker(spatial: Spatial, score: str, scale: float) -> Callable[..., Tensor]:
    def attention(q_t: Tensor, k_t: Tensor, q_s: Tensor, k_s: Tensor, v: Tensor) -> Tensor:
        return spatial(q_s, k_s, _over_time(scale * dense_scores(q_t, k_t, score), v))

    return attention


def dense_spatial(score: str, allowed: Tensor | None) -> Spatial:
    return lambda q, k, u: _over_nodes(lambda columns: dense_scores(q, k, score, allowed) @ columns, u)


def sdpa_spatial(allowed: Tensor | None) -> Spatial:
    """Softmax only. All steps share one call, as columns of the value."""

    def spatial(q: Tensor, k: Tensor, u: Tensor) -> Tensor:
        q, k = q.transpose(1, 2), k.transpose(1, 2)
        return _over_nodes(lambda columns: F.scaled_dot_product_attention(q, k, columns, allowed), u)

    return spatial


def linear_kronecker(score: str, scale: float) -> Callable[..., Tensor]:
    """Unmasked dot and cosine scores, as q (k^T v), with the temporal factor on the small middle term."""

    def attention(q_t: Tensor, k_t: Tensor, q_s: Tensor, k_s: Tensor, v: Tensor) -> Tensor:
        q, k = prescaled(q_s.transpose(1, 2), k_s.transpose(1, 2), score)
        a_t = scale * dense_scores(q_t, k_t, score).unsqueeze(2)
        return _over_nodes(lambda columns: q @ (a_t @ (k.mT @ columns).unflatten(3, (v.shape[1], -1))).flatten(3), v)

    return attention


def on_nodes_first(attend: Callable[..., Tensor], score: str) -> Callable[..., Tensor]:
    """Runs `attend` on (N,B,S,H,D), where each gather and scatter moves long rows. Takes (B,S,N,H,D)."""

    def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        return attend(*(x.movedim(2, 0).contiguous() for x in (*prescaled(q, k, score), v)), bias).movedim(0, 2)

    return attention


def as_spatial(attention: Callable[..., Tensor]) -> Spatial:
    """The same weights for every step."""
    return lambda q, k, u: attention(q[:, None], k[:, None], u)


def edge_scores(q: Tensor, k: Tensor, score: str) -> Tensor:
    """Of matching rows: (...,D) -> (...,1). For softmax, the logits."""
    dots = (q * k).sum(-1, keepdim=True)
    return from_dots(dots, squared_norms(q), squared_norms(k)) if score == "tanimoto" else dots


def gather_attention(score: str, graph: Graph) -> Callable[..., Tensor]:
    index, edges, listed = _neighbor_table(graph)

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        bias = None if bias is None else _neighbors(bias, edges)[:, :, None, None, :, None]
        return (_neighbor_weights(q, k, score, index, listed, bias) * _neighbors(v, index)).sum(1)

    return on_nodes_first(attend, score)


def bag_spatial(score: str, graph: Graph) -> Spatial:
    """The weighted sum over neighbours as one `embedding_bag`, which stores no gathered copy of the values."""
    index, _, listed = _neighbor_table(graph)

    def spatial(q: Tensor, k: Tensor, u: Tensor) -> Tensor:
        q, k = (x.transpose(0, 1).unsqueeze(2).contiguous() for x in prescaled(q, k, score))
        weights = _neighbor_weights(q, k, score, index, listed, None).flatten(2).permute(2, 0, 1)  # (B*H,N,K)
        rows = index + graph.nodes * torch.arange(len(weights), device=index.device)[:, None, None]

        def apply(columns: Tensor) -> Tensor:
            bags, table = rows.flatten(0, 1), columns.flatten(0, 2)
            return F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights.flatten(0, 1)).view_as(columns)

        return _over_nodes(apply, u)

    return spatial


def dense_attention(allowed: Tensor | None, dropout: float = 0.0) -> Callable[..., Tensor]:
    def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        weights = F.dropout(dense_scores(q, k, "softmax", allowed, bias), dropout)
        return (weights @ v.transpose(-3, -2)).transpose(-3, -2)

    return attention


def with_dense_bias(attention: Callable[..., Tensor], graph: Graph) -> Callable[..., Tensor]:
    """Takes a bias for each edge, (E,H), and passes it on as a float mask, (H,N,N)."""
    keys, queries = graph.edge_index

    def spread(bias: Tensor) -> Tensor:
        dense = bias.new_full((bias.shape[1], graph.nodes, graph.nodes), -torch.inf)
        dense[:, queries, keys] = bias.T
        return dense

    return lambda q, k, v, bias: attention(q, k, v, spread(bias))


def by_head(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Runs `attend` on 4-D (slices,H,N,D), since SDPA leaves its fused path for anything else. Takes (B,S,N,H,D)."""

    def attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
        out = attend(*(x.transpose(2, 3).flatten(0, 1) for x in (q, k, v)), bias)
        return out.unflatten(0, q.shape[:2]).transpose(2, 3)

    return attention


def sdpa_attention(allowed: Tensor | None, dropout: float = 0.0, causal: bool = False) -> Callable[..., Tensor]:
    """`allowed` is (N,N) or (B,S,1,N,N)."""
    if allowed is not None and allowed.dim() == 5:
        allowed = allowed.flatten(0, 1)

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        mask = allowed if bias is None else _only(allowed, bias[None])
        width = q.shape[-1]
        if not q.is_cuda or width % 8 == 0:
            return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal)
        q, k, v = (F.pad(x, (0, -width % 8)) for x in (q, k, v))  # the fused GPU kernels take no other widths
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale=width**-0.5)[..., :width]

    return by_head(attend)


def flex_attention(mask: SpatialMask) -> Callable[..., Tensor]:
    """Compiled here, without the views around it, which the CPU code generator cannot take."""
    from torch.nn.attention import flex_attention as flex

    allowed, nodes = mask.to_dense(), mask.num_nodes
    blocks = flex.create_block_mask(lambda b, h, i, j: allowed[i, j], None, None, nodes, nodes, device=mask.device)
    compiled = torch.compile(flex.flex_attention, fullgraph=True, dynamic=False)
    return by_head(lambda q, k, v, _: compiled(q, k, v, block_mask=blocks))


def _neighbor_table(graph: Graph) -> tuple[Tensor, Tensor, Tensor | None]:
    """Each node's neighbours and edges, both (N,K), and which entries are real (N,K,1,1,1,1), unless all are."""
    keys, queries = graph.edge_index
    counts = queries.bincount(minlength=graph.nodes)[:, None]
    places = torch.arange(int(counts.max()), device=keys.device)
    listed = places < counts
    edges = queries.argsort(stable=True)[torch.where(listed, counts.cumsum(0) - counts + places, 0)]
    return keys[edges], edges, None if listed.all() else listed.view(*edges.shape, 1, 1, 1, 1)


def _neighbors(x: Tensor, index: Tensor) -> Tensor:
    """(N,...) -> (N,K,...)."""
    return x.index_select(0, index.flatten()).unflatten(0, index.shape)


def _neighbor_weights(
    q: Tensor, k: Tensor, score: str, index: Tensor, listed: Tensor | None, bias: Tensor | None
) -> Tensor:
    """(N,B,S,H,D) -> (N,K,B,S,H,1)."""
    return _normalised(edge_scores(q[:, None], _neighbors(k, index), score), score, listed, bias, dim=1)


def _normalised(scores: Tensor, score: str, allowed: Tensor | None, bias: Tensor | None, dim: int) -> Tensor:
    scores = scores if bias is None else scores + bias
    if score == "softmax":
        return _only(allowed, scores).softmax(dim)
    return scores if allowed is None else scores * allowed


def _only(allowed: Tensor | None, logits: Tensor) -> Tensor:
    return logits if allowed is None else torch.where(allowed, logits, -torch.inf)


def _over_time(a_t: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bhij,bjnhd->binhd", a_t, v)


def _over_nodes(apply: Callable[[Tensor], Tensor], u: Tensor) -> Tensor:
    """Applies a map of (B,H,N,P*Dv) to u (B,P,N,H,Dv)."""
    columns = apply(u.permute(0, 3, 2, 1, 4).flatten(3))
    return columns.unflatten(3, (u.shape[1], -1)).permute(0, 3, 2, 1, 4)
