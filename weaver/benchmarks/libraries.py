"""The operators in PyTorch Geometric and KeOps, which come with the `bench` extra."""

from collections.abc import Callable

from torch import Tensor

from weaver.benchmarks.formulations import EPS, Spatial, from_dots, prescaled
from weaver_kernels import SpatialMask


def message_passing(score: str, mask: SpatialMask) -> Callable[..., Tensor]:
    """q, k (N,...,D) and v (N,...,Dv), which broadcast. With nodes first, each gather and scatter moves whole rows."""
    from torch_geometric.nn import MessagePassing
    from torch_geometric.utils import softmax

    class Attention(MessagePassing):
        def message(self, q_i: Tensor, k_j: Tensor, v_j: Tensor, index: Tensor, size_i: int) -> Tensor:
            weights = (q_i * k_j).sum(-1, keepdim=True)
            if score == "softmax":
                weights = softmax(weights, index, num_nodes=size_i)
            elif score == "tanimoto":
                weights = from_dots(weights, q_i.square().sum(-1, True), k_j.square().sum(-1, True))
            return weights * v_j

    layer, edge_index = Attention(aggr="add", node_dim=0), mask.to_edge_index()

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k = prescaled(q, k, score)
        q, k, v = (x.movedim(2, 0).contiguous() for x in (q, k, v))
        return layer.propagate(edge_index, q=q, k=k, v=v).movedim(0, 2)

    return attention


def message_passing_spatial(score: str, mask: SpatialMask) -> Spatial:
    attention = message_passing(score, mask)
    return lambda q, k, u: attention(q[:, None], k[:, None], u)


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
