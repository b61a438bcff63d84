"""Drop-in attention layers. Each takes and returns (B, P, N, E): batch, time steps, nodes, features."""

from weaver.nn.kronecker import KroneckerAttention
from weaver.nn.spatial import MaskedSpatialAttention
from weaver.nn.temporal import TemporalContextAttention

__all__ = ["KroneckerAttention", "MaskedSpatialAttention", "TemporalContextAttention"]
