"""What is known about how sensors lie to each other."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

ROAD_DEGREE = 6  # a graph with more neighbours per node than this lists more than adjacent pairs
_CANDIDATES = 16  # nearest sensors among which adjacent ones are sought

Kind = Literal["roads", "links", "distances", "coordinates"]


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges with lengths, weights or neither, or else positions. Masks and eigenvectors ignore direction."""

    sensors: tuple[str, ...]
    edges: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))  # int (2, E): from, to
    lengths: np.ndarray | None = None  # (E,), in the file's unit; larger is farther
    weights: np.ndarray | None = None  # (E,), positive; larger is closer
    positions: np.ndarray | None = None  # (N, 2) on a plane, or (N, 3) in km from the Earth's centre
    notes: tuple[str, ...] = ()

    @cached_property
    def kind(self) -> Kind:
        """Roads join adjacent sensors; links and distances also join sensors with others between them."""
        if self.positions is not None:
            return "coordinates"
        if self.undirected.nnz <= ROAD_DEGREE * len(self.sensors):
            return "roads"
        return "links" if self.lengths is None else "distances"

    @cached_property
    def undirected(self) -> sparse.csr_array:
        """Symmetric (N, N), without loops: each pair's shortest length or largest weight, or else 1."""
        size, apart = len(self.sensors), self.edges[0] != self.edges[1]
        if self.lengths is not None:  # as closeness, for the maximum below; a length of 0 must stay an entry
            values = 1 / np.maximum(self.lengths[apart].astype(np.float64), 1e-12)
        else:
            values = np.ones(apart.sum()) if self.weights is None else self.weights[apart].astype(np.float64)
        pairs = self.edges[0, apart].astype(np.int64) * size + self.edges[1, apart]
        order = np.argsort(pairs, kind="stable")
        starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        best = np.maximum.reduceat(values[order], starts) if len(starts) else values
        matrix = sparse.csr_array((best, np.divmod(pairs[order[starts]], size)), shape=(size, size))
        matrix = matrix.maximum(matrix.T).tocsr()
        if self.lengths is not None:
            matrix.data = 1 / matrix.data
        return matrix

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """Symmetric (N, N), nonzero between sensors one hop apart: weights where the graph has them, or else 1."""
        if self.kind in ("roads", "links"):
            return self.undirected if self.weights is not None else self.undirected.sign()
        # Two sensors are adjacent unless a third is nearer to both than they are to each other.
        index, distance = self.nearest(_CANDIDATES)
        adjacent = index >= 0
        for rank in range(index.shape[1]):
            for nearer in range(rank):
                between = self._distance(index[:, nearer], index[:, rank])
                adjacent[:, rank] &= np.maximum(distance[:, nearer], between) >= distance[:, rank] * (1 - 1e-9)
        rows, size = np.nonzero(adjacent)[0], len(self.sensors)
        matrix = sparse.csr_array((np.ones(len(rows)), (rows, index[adjacent])), shape=(size, size))
        return matrix.maximum(matrix.T).tocsr()

    def nearest(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each sensor's closest others, closest first: index and distance, (N, count), padded with -1 and inf."""
        size = len(self.sensors)
        if self.positions is not None:
            distance, index = KDTree(self.positions).query(self.positions, range(1, count + 2))
            others = np.argsort(index == np.arange(size)[:, None], axis=1, kind="stable")[:, :count]
            index, distance = np.take_along_axis(index, others, 1), np.take_along_axis(distance, others, 1)
            return np.where(index < size, index, -1), distance
        index, distance = np.full((size, count), -1), np.full((size, count), np.inf)
        matrix = self.undirected
        for row in range(size):
            entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
            far = matrix.data[entries] if self.weights is None else 1 / matrix.data[entries]
            order = np.argsort(far, kind="stable")[:count]
            index[row, : len(order)], distance[row, : len(order)] = matrix.indices[entries][order], far[order]
        return index, distance

    def _distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if self.positions is not None:
            return np.linalg.norm(self.positions[first] - self.positions[second], axis=1)
        listed = self.undirected[first, second]
        return np.where(listed > 0, listed, np.inf)
