"""Attention layers for (B, P, N, E): batch, time steps, nodes, features. Also drop-ins for torch's."""

from torch.nn.modules.module import register_module_module_registration_hook

from weaver.nn._distributed import share_masks
from weaver.nn.kronecker import KroneckerAttention
from weaver.nn.multihead import MultiheadAttention
from weaver.nn.spatial import MaskedSpatialAttention
from weaver.nn.temporal import TemporalContextAttention

__all__ = ["KroneckerAttention", "MaskedSpatialAttention", "MultiheadAttention", "TemporalContextAttention"]

register_module_module_registration_hook(share_masks)
