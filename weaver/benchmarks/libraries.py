"""The operators in PyTorch Geometric and KeOps, which come with the `bench` extra."""

import functools
from collections.abc import Callable

from torch import Tensor

from weaver.benchmarks.formulations import EPS, Graph, Spatial, edge_scores, on_nodes_first


def message_passing(score: str, graph: Graph) -> Callable[..., Tensor]:
    """With softmax, this is the attention of `TransformerConv`."""
    return on_nodes_first(functools.partial(_layer(score), graph.edge_index), score)


@functools.cache
def _layer(score: str) -> Callable[..., Tensor]:
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import softmax

    class Attention(MessagePassing):
        def forward(self, edge_index: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
            return self.propagate(edge_index, q=q, k=k, v=v, bias=bias)

        def message(self, q_i: Tensor, k_j: Tensor, v_j: Tensor, bias: Tensor, index: Tensor, size_i: int) -> Tensor:
            weights = edge_scores(q_i, k_j, score)
            weights = weights if bias is None else weights + bias[:, None, None, :, None]
            return (softmax(weights, index, num_nodes=size_i) if score == "softmax" else weights) * v_j

    return Attention(aggr="add", node_dim=0)


def keops_spatial() -> Spatial:
    """Unmasked Tanimoto scores as a symbolic matrix."""
    from pykeops.torch import LazyTensor

    def spatial(q: Tensor, k: Tensor, u: Tensor) -> Tensor:
        q, k = q.transpose(1, 2).contiguous(), k.transpose(1, 2).contiguous()
        columns = LazyTensor(u.permute(0, 3, 2, 1, 4).flatten(3).contiguous().unsqueeze(2))
        dots = LazyTensor(q.unsqueeze(3)) | LazyTensor(k.unsqueeze(2))
        q_norms, k_norms = q.square().sum(-1, True) + EPS, k.square().sum(-1, True)
        scores = dots / (LazyTensor(q_norms.unsqueeze(3)) + LazyTensor(k_norms.unsqueeze(2)) - dots)
        return (scores * columns).sum(3).unflatten(3, (u.shape[1], -1)).permute(0, 3, 2, 1, 4)

    return spatial
