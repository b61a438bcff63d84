"""Which nodes may attend to which, in the forms that the kernels read."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_INDEX_LIMIT = 2**31 - 1  # nodes and edges are numbered in int32
_WORD_BITS = 32
_BITS_FROM_DENSITY = 1 / 64  # from here on the bit matrices are about as small as the index


class Edges(NamedTuple):
    """The allowed (query, key) pairs, by rows and by columns. All are int32, and sorted within a row or column."""

    row_offsets: Tensor  # (N+1,) where each query's keys start in `keys`
    column_offsets: Tensor  # (N+1,) where each key's queries start in `queries`
    keys: Tensor  # (E,)
    queries: Tensor  # (E,)
    positions: Tensor  # (E,) where the pair of each entry of `queries` stands in `keys`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpatialMask:
    """The allowed pairs among N nodes, shared by every batch, step and head.

    Build one with `from_dense`, `from_edge_index` or `from_neighbors`; the kernels trust what those have checked.
    """

    num_nodes: int
    _index: Tensor  # the parts of `Edges`, end to end
    _bits: Tensor  # see `bits`; flat, so that compiled code does not depend on its shape

    @classmethod
    def from_dense(cls, allowed: Tensor) -> SpatialMask:
        """From bool (N,N), where `allowed[i, j]` lets i attend to j, as in `scaled_dot_product_attention`."""
        if not isinstance(allowed, Tensor) or allowed.dtype != torch.bool:
            raise TypeError(f"allowed must be a bool tensor, not {getattr(allowed, 'dtype', type(allowed).__name__)}")
        if allowed.dim() != 2 or allowed.shape[0] != allowed.shape[1]:
            raise ValueError(f"allowed must have shape (N, N), not {tuple(allowed.shape)}")
        queries, keys = allowed.nonzero().unbind(1)
        return cls._from_pairs(queries, keys, len(allowed))

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int) -> SpatialMask:
        """From int (2,E), as in PyTorch Geometric: the target in row 1 attends to the source in row 0."""
        try:
            num_nodes = operator.index(num_nodes)
        except TypeError:
            raise TypeError(f"num_nodes must be an integer, not {type(num_nodes).__name__}") from None
        if not 0 <= num_nodes < _INDEX_LIMIT:
            raise ValueError(f"num_nodes must be from 0 to {_INDEX_LIMIT - 1}, not {num_nodes}")
        edge_index = _integer_matrix("edge_index", edge_index)
        if len(edge_index) != 2:
            raise ValueError(f"edge_index must have shape (2, E), not {tuple(edge_index.shape)}")
        _check_range("edge_index", edge_index, 0, num_nodes)
        return cls._from_pairs(edge_index[1], edge_index[0], num_nodes)

    @classmethod
    def from_neighbors(cls, index: Tensor) -> SpatialMask:
        """From int (N,K), whose row i lists the nodes that i attends to; -1 pads a short row."""
        index = _integer_matrix("index", index)
        _check_range("index", index, -1, len(index))
        listed = index >= 0
        return cls._from_pairs(listed.nonzero()[:, 0], index[listed], len(index))

    @classmethod
    def _from_pairs(cls, queries: Tensor, keys: Tensor, num_nodes: int) -> SpatialMask:
        # A mask first built during inference must still be fit to save for a later backward pass.
        with torch.inference_mode(False):
            pairs = torch.unique(queries * num_nodes + keys)  # sorted by query, then key
            if len(pairs) > _INDEX_LIMIT:
                raise ValueError(f"a mask may allow at most {_INDEX_LIMIT} pairs, not {len(pairs)}")
            queries, keys = pairs // num_nodes, pairs % num_nodes
            keys_by_column, positions = keys.sort(stable=True)
            nodes = torch.arange(num_nodes + 1, device=pairs.device)
            offsets = torch.searchsorted(queries, nodes), torch.searchsorted(keys_by_column, nodes)
            index = torch.cat([part.int() for part in Edges(*offsets, keys, queries[positions], positions)])
            if len(pairs) >= _BITS_FROM_DENSITY * num_nodes**2:
                bits = torch.cat([_bit_rows(queries, keys, num_nodes), _bit_rows(keys, queries, num_nodes)])
            else:
                bits = index.new_empty(0)
        return cls(num_nodes=num_nodes, _index=index, _bits=bits)

    @property
    def num_edges(self) -> int:
        """How many pairs are allowed."""
        return (self._index.shape[0] - 2 * (self.num_nodes + 1)) // 3

    @property
    def device(self) -> torch.device:
        return self._index.device

    def edges(self) -> Edges:
        """Views of the index, for kernels. They must not be written to."""
        return Edges(*self._index.split([self.num_nodes + 1] * 2 + [self.num_edges] * 3))

    def bits(self) -> Tensor | None:
        """For kernels, int32 (2, N, ceil(N/32)): bit j of row i allows (i, j); then its transpose. None if sparse."""
        return self._bits.view(2, self.num_nodes, -1) if self._bits.numel() else None

    def to(self, device: torch.device | str | int) -> SpatialMask:
        """The same mask on another device."""
        device = torch.device(device)
        with torch.inference_mode(False):
            return SpatialMask(num_nodes=self.num_nodes, _index=self._index.to(device), _bits=self._bits.to(device))

    def to_edge_index(self) -> Tensor:
        """int64 (2,E), the inverse of `from_edge_index`."""
        edges = self.edges()
        return torch.stack([edges.keys[edges.positions], edges.queries]).long()

    def to_dense(self) -> Tensor:
        """bool (N,N), the inverse of `from_dense`."""
        keys, queries = self.to_edge_index().unbind()
        allowed = torch.zeros(self.num_nodes, self.num_nodes, dtype=torch.bool, device=self.device)
        return allowed.index_put_((queries, keys), allowed.new_ones(()))

    def __repr__(self) -> str:
        return f"SpatialMask(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"


torch.export.register_dataclass(SpatialMask, serialized_type_name="weaver.SpatialMask")


def _integer_matrix(name: str, value: Tensor) -> Tensor:
    if not isinstance(value, Tensor) or value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise TypeError(f"{name} must be an integer tensor, not {getattr(value, 'dtype', type(value).__name__)}")
    if value.dim() != 2:
        raise ValueError(f"{name} must have 2 dimensions, not shape {tuple(value.shape)}")
    return value.long()


def _check_range(name: str, nodes: Tensor, lowest: int, num_nodes: int) -> None:
    outside = nodes[(nodes < lowest) | (nodes >= num_nodes)]
    if len(outside):
        raise ValueError(f"{name} holds {int(outside[0])}, but the {num_nodes} nodes are numbered from 0")


def _bit_rows(rows: Tensor, columns: Tensor, num_nodes: int) -> Tensor:
    words = -(-num_nodes // _WORD_BITS)
    bits = rows.new_zeros(num_nodes * words)
    bits.index_add_(0, rows * words + columns // _WORD_BITS, 1 << (columns % _WORD_BITS))
    return bits.int()
