"""Short-range masks, from a graph. Every sensor may attend to itself."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from weaver import SpatialMask
from weaver.data.limits import row_blocks
from weaver.errors import InputError
from weaver.graphs.graph import Graph

DEFAULT_HOPS = 6
DEFAULT_NEIGHBORS = 16
_MOST_LINKS = 32  # per sensor, above which the weaker ones are no longer short range


def short_range_mask(graph: Graph, hops: int = DEFAULT_HOPS) -> SpatialMask:
    """`hops` hops along roads; the listed pairs of an adjacency matrix; or else the 16 nearest sensors."""
    if graph.kind == "roads":
        return hop_mask(graph, hops)
    if graph.kind == "links" and (graph.weights is None or graph.undirected.nnz <= _MOST_LINKS * len(graph.sensors)):
        return hop_mask(graph, 1)
    return neighbor_mask(graph.nearest(DEFAULT_NEIGHBORS - 1)[0])


def hop_mask(graph: Graph, hops: int = DEFAULT_HOPS) -> SpatialMask:
    """Allows pairs at most `hops` hops apart, in either direction."""
    if hops < 0:
        raise InputError(f"the number of hops cannot be negative: {hops}")
    reach = sparse.eye_array(len(graph.sensors), dtype=bool, format="csr")
    one_hop = graph.adjacency.astype(bool) + reach
    for _ in range(hops):
        before, reach = reach.nnz, reach @ one_hop
        if reach.nnz == before:
            break
    return _pair_mask(np.stack(reach.nonzero()), len(graph.sensors))


def distance_mask(graph: Graph, max_distance: float) -> SpatialMask:
    """Allows pairs within `max_distance`: along the edges in their unit, or in a straight line (km for degrees)."""
    if not max_distance >= 0:
        raise InputError(f"the distance must be 0 or more, not {max_distance}")
    size, limit = len(graph.sensors), max_distance * (1 + 1e-9) + 1e-9
    if graph.positions is not None:
        tree = KDTree(graph.positions)
        near = tree.sparse_distance_matrix(tree, limit, output_type="ndarray")
        return _pair_mask(np.stack([near["i"], near["j"]]), size)
    if graph.lengths is None:
        raise InputError("the graph has neither distances nor coordinates; use a hop mask")
    pairs = []
    for rows in row_blocks(size, size):
        distance = dijkstra(graph.undirected, indices=np.arange(rows.start, rows.stop), limit=limit)
        pairs.append(np.argwhere(np.isfinite(distance)) + np.array([rows.start, 0]))
    return _pair_mask(np.concatenate(pairs).T, size)


def neighbor_mask(others: np.ndarray) -> SpatialMask:
    """Allows each sensor itself and its row of `others`, (N, K), in which -1 pads."""
    return SpatialMask.from_neighbors(torch.from_numpy(np.column_stack([np.arange(len(others)), others])))


def _pair_mask(pairs: np.ndarray, size: int) -> SpatialMask:
    return SpatialMask.from_edge_index(torch.from_numpy(np.ascontiguousarray(pairs, np.int64)), size)
