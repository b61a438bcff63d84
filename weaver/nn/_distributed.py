"""Gives every rank the masks of rank 0 when a model is wrapped in `DistributedDataParallel`.

DDP's own broadcast cannot: it needs buffers of one size on all ranks, and two masks seldom have equally many edges.
"""

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from weaver.nn._masked import EDGES_KEY, NODES_KEY, MaskedLayer
from weaver_kernels import SpatialMask

_NO_MASK = -1


def share_masks(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """A hook for the registration of submodules. DDP registers its model just before it broadcasts the parameters."""
    if not isinstance(parent, DistributedDataParallel) or name != "module" or child is None:
        return
    for path, layer in child.named_modules():
        prefix = f"{path}." if path else ""
        if not isinstance(layer, MaskedLayer):
            continue
        if prefix + EDGES_KEY not in parent.parameters_to_ignore:
            layer.mask = _mask_of_rank_0(layer.mask, layer.out_proj.weight.device, parent.process_group)
        parent.parameters_to_ignore |= {prefix + EDGES_KEY, prefix + NODES_KEY}  # or each step would send them


def _mask_of_rank_0(
    mask: SpatialMask | None, device: torch.device, group: "distributed.ProcessGroup"
) -> SpatialMask | None:
    sizes = torch.tensor([_NO_MASK, 0] if mask is None else [mask.num_nodes, mask.num_edges], device=device)
    distributed.broadcast(sizes, group=group, group_src=0)
    nodes, count = sizes.tolist()
    if nodes == _NO_MASK:
        return None
    edges = mask.to_edge_index() if mask is not None and group.rank() == 0 else sizes.new_empty(2, count)
    distributed.broadcast(edges, group=group, group_src=0)
    return SpatialMask.from_edge_index(edges, nodes)
