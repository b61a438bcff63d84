"""Laplacian eigenvectors, as positions of sensors in their graph."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from weaver.errors import InputError
from weaver.graphs.graph import Graph

_DENSE_NODES = 500


def laplacian_eigenvectors(graph: Graph, k: int = 8) -> np.ndarray:
    """float32 (N, k): the unit eigenvectors of I - D^-1/2 A D^-1/2 with the smallest nonzero eigenvalues.

    Each component's trivial vector is skipped, isolated sensors get zeros, and so do columns for which the graph has
    no vector left. The largest entry of each vector is positive.
    """
    if k < 0:
        raise InputError(f"the number of eigenvectors cannot be negative: {k}")
    adjacency = graph.adjacency
    _, component = connected_components(adjacency, directed=False)
    found: list[tuple[float, np.ndarray, np.ndarray]] = []
    for nodes in np.split(np.argsort(component, kind="stable"), np.cumsum(np.bincount(component))[:-1]):
        if len(nodes) > 1 and k:
            values, vectors = _smallest(adjacency[nodes][:, nodes], min(k + 1, len(nodes)))
            found += [
                (round(value, 12), nodes, vector) for value, vector in zip(values[1:], vectors.T[1:], strict=True)
            ]

    result = np.zeros((len(graph.sensors), k), np.float32)
    for column, (_, nodes, vector) in enumerate(sorted(found, key=lambda entry: entry[0])[:k]):
        largest = np.argmax(np.abs(vector) >= np.abs(vector).max() * (1 - 1e-6))  # the first, if rounding decides
        result[nodes, column] = vector * np.sign(vector[largest])
    return result


def _smallest(adjacency: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The smallest eigenvalues of a connected graph's Laplacian, in order, and their vectors as columns."""
    size = adjacency.shape[0]
    scale = sparse.diags_array(adjacency.sum(1) ** -0.5)
    laplacian = sparse.eye_array(size) - scale @ adjacency @ scale
    if size <= max(_DENSE_NODES, 2 * count):
        return linalg.eigh(laplacian.toarray(), subset_by_index=(0, count - 1))
    # Long roads have eigenvalues crowded near 0; inverting about a point just below spreads them out.
    values, vectors = eigsh(laplacian.tocsc(), count, sigma=-1e-8, v0=np.random.default_rng(0).random(size))
    order = np.argsort(values)
    return values[order], vectors[:, order]
