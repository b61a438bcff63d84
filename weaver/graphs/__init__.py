"""Graph files, and the masks and eigenvectors that models take from graphs and readings."""

from weaver.graphs.graph import Graph
from weaver.graphs.masks import distance_mask, hop_mask, short_range_mask
from weaver.graphs.read import read_graph
from weaver.graphs.similarity import correlation_mask, dtw_mask
from weaver.graphs.spectral import laplacian_eigenvectors

__all__ = [
    "Graph",
    "correlation_mask",
    "distance_mask",
    "dtw_mask",
    "hop_mask",
    "laplacian_eigenvectors",
    "read_graph",
    "short_range_mask",
]
