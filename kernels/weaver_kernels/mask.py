"""Which nodes may attend to which, in the forms that the kernels read."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from weaver_kernels import mask_index
from weaver_kernels.mask_index import INDEX_LIMIT


class Edges(NamedTuple):
    """The allowed (query, key) pairs, by rows and by columns. All are int32, and sorted within a row or column."""

    row_offsets: Tensor  # (M+1,) where each query's keys start in `keys`
    column_offsets: Tensor  # (N+1,) where each key's queries start in `queries`
    keys: Tensor  # (E,)
    queries: Tensor  # (E,)
    positions: Tensor  # (E,) where the pair of each entry of `queries` stands in `keys`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpatialMask:
    """The allowed pairs of M queries and N keys, shared by every batch, step and head.

    Build one with `from_dense`, `from_edge_index` or `from_neighbors`; the kernels trust what those have checked.
    """

    num_queries: int
    num_nodes: int  # the keys
    _index: Tensor  # `mask_index` describes these two
    _bits: Tensor

    @classmethod
    def from_dense(cls, allowed: Tensor) -> SpatialMask:
        """From bool (M,N), where `allowed[i, j]` lets i attend to j, as in `scaled_dot_product_attention`."""
        if not isinstance(allowed, Tensor) or allowed.dtype != torch.bool:
            raise TypeError(f"allowed must be a bool tensor, not {getattr(allowed, 'dtype', type(allowed).__name__)}")
        if allowed.dim() != 2:
            raise ValueError(f"allowed must have shape (M, N), not {tuple(allowed.shape)}")
        with torch.inference_mode(False):
            index, bits = mask_index.from_dense(allowed)
        return cls(num_queries=allowed.shape[0], num_nodes=allowed.shape[1], _index=index, _bits=bits)

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int, num_queries: int | None = None) -> SpatialMask:
        """From int (2,E), as in PyTorch Geometric: the target in row 1 attends to the source in row 0.

        There are `num_nodes` sources, and as many targets unless `num_queries` is given.
        """
        num_nodes = _count("num_nodes", num_nodes)
        num_queries = num_nodes if num_queries is None else _count("num_queries", num_queries)
        return cls._from_pairs(*_pairs(edge_index, num_queries, num_nodes), num_queries, num_nodes)

    @classmethod
    def from_neighbors(cls, index: Tensor, num_nodes: int | None = None) -> SpatialMask:
        """From int (M,K), whose row i lists the nodes that i attends to; -1 pads a short row. N is M by default."""
        index = _integer_matrix("index", index)
        num_nodes = len(index) if num_nodes is None else _count("num_nodes", num_nodes)
        _check_range("index", index, -1, num_nodes)
        queries = torch.arange(len(index), device=index.device)[:, None].expand_as(index)
        return cls._from_pairs(queries.flatten(), index.flatten(), len(index), num_nodes)

    @classmethod
    def _from_pairs(cls, queries: Tensor, keys: Tensor, num_queries: int, num_nodes: int) -> SpatialMask:
        # A mask first built during inference must still be fit to save for a later backward pass.
        with torch.inference_mode(False):
            index, bits = mask_index.from_pairs(queries, keys, (num_queries, num_nodes))
        return cls(num_queries=num_queries, num_nodes=num_nodes, _index=index, _bits=bits)

    @property
    def num_edges(self) -> int:
        """How many pairs are allowed."""
        return (self._index.shape[0] - mask_index.index_length((self.num_queries, self.num_nodes), 0)) // 3

    @property
    def device(self) -> torch.device:
        return self._index.device

    def edges(self) -> Edges:
        """Views of the index, for kernels. They must not be written to."""
        sizes = self.num_queries + 1, self.num_nodes + 1, *[self.num_edges] * 3, self.num_queries + self.num_nodes
        return Edges(*self._index.split(sizes)[:-1])

    def to(self, device: torch.device | str | int) -> SpatialMask:
        """The same mask on another device."""
        device = torch.device(device)
        with torch.inference_mode(False):
            return replace(self, _index=self._index.to(device), _bits=self._bits.to(device))

    def to_edge_index(self) -> Tensor:
        """int64 (2,E), the inverse of `from_edge_index`, sorted by target and then by source."""
        edges = self.edges()
        targets = torch.zeros_like(edges.queries).scatter(0, edges.positions.long(), edges.queries)
        return torch.stack([edges.keys, targets]).long()

    def edge_order(self, edge_index: Tensor) -> Tensor:
        """int64 (E,), such that `values[order]` is in the mask's order if `values` follows that `edge_index`."""
        queries, keys = _pairs(edge_index, self.num_queries, self.num_nodes)
        order = mask_index.quick_edge_order(self._index, (self.num_queries, self.num_nodes), queries, keys)
        if order is not None:
            return order
        pairs, order = (queries * self.num_nodes + keys).sort()
        repeated = pairs[1:][pairs[1:] == pairs[:-1]]
        if len(repeated):
            target, source = divmod(int(repeated[0]), self.num_nodes)
            raise ValueError(f"edge_index repeats the edge from {source} to {target}, which a mask holds only once")
        if not torch.equal(edge_index[:, order].long(), self.to_edge_index()):
            raise ValueError("edge_index does not hold the same edges as the mask")
        return order

    def to_dense(self) -> Tensor:
        """bool (M,N), the inverse of `from_dense`."""
        keys, queries = self.to_edge_index().unbind()
        allowed = torch.zeros(self.num_queries, self.num_nodes, dtype=torch.bool, device=self.device)
        return allowed.index_put_((queries, keys), allowed.new_ones(()))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "num_queries" not in state:  # pickled when all masks were square, and had no visiting order
            order = torch.arange(state["num_nodes"], dtype=torch.int32, device=state["_index"].device)
            state = state | {"num_queries": state["num_nodes"], "_index": torch.cat([state["_index"], order, order])}
        self.__dict__.update(state)

    def __repr__(self) -> str:
        queries = "" if self.num_queries == self.num_nodes else f"num_queries={self.num_queries}, "
        return f"SpatialMask({queries}num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"


torch.export.register_dataclass(SpatialMask, serialized_type_name="weaver.SpatialMask")


def _count(name: str, value: int) -> int:
    try:
        value = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not 0 <= value < INDEX_LIMIT:
        raise ValueError(f"{name} must be from 0 to {INDEX_LIMIT - 1}, not {value}")
    return value


def _pairs(edge_index: Tensor, num_queries: int, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The checked queries and keys."""
    edge_index = _integer_matrix("edge_index", edge_index)
    if len(edge_index) != 2:
        raise ValueError(f"edge_index must have shape (2, E), not {tuple(edge_index.shape)}")
    _check_range("edge_index", edge_index[0], 0, num_nodes)
    _check_range("edge_index", edge_index[1], 0, num_queries)
    return edge_index[1], edge_index[0]


def _integer_matrix(name: str, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor) or value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{name} must be an integer tensor, not {getattr(value, 'dtype', type(value).__name__)}")
    if value.dim() != 2:
        raise ValueError(f"{name} must have 2 dimensions, not shape {tuple(value.shape)}")
    return value.long()


def _check_range(name: str, nodes: Tensor, lowest: int, num_nodes: int) -> None:
    for extreme in map(int, nodes.aminmax() if nodes.numel() else ()):
        if not lowest <= extreme < num_nodes:
            raise ValueError(f"{name} holds {extreme}, but the {num_nodes} nodes are numbered from 0")
