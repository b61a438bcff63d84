"""A layer's spatial mask: it moves with the module and is saved with it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from weaver.nn._layer import AttentionLayer
from weaver_kernels import SpatialMask

EDGES_KEY = "mask_edge_index"
NODES_KEY = "mask_num_nodes"


class MaskedLayer(AttentionLayer):
    """An attention layer with an optional `SpatialMask`.

    Native code trusts a mask's indices, so they are not buffers, which `to_empty`, `type` and `load_state_dict`
    overwrite unchecked. The state dict holds a copy of the edges, from which loading builds a new, validated mask.
    """

    _mask: SpatialMask | None = None

    @property
    def mask(self) -> SpatialMask | None:
        return self._mask

    @mask.setter
    def mask(self, mask: SpatialMask | None) -> None:
        if mask is not None and not isinstance(mask, SpatialMask):
            raise TypeError(f"mask must be a SpatialMask (see SpatialMask.from_dense), not {type(mask).__name__}")
        self._mask = mask
        self._move_mask_to(self.out_proj.weight.device)

    def extra_repr(self) -> str:
        mask = "None" if self.mask is None else f"({self.mask.num_nodes} nodes, {self.mask.num_edges} edges)"
        return f"{super().extra_repr()}, mask={mask}"

    def _move_mask_to(self, device: torch.device) -> None:
        # The meta device would drop the edges, and `to_empty` could not bring them back.
        if self._mask is not None and device.type != "meta" and self._mask.device != device:
            self._mask = self._mask.to(device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._move_mask_to(self.out_proj.weight.device)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.mask is not None:
            destination[prefix + EDGES_KEY] = self.mask.to_edge_index()
            destination[prefix + NODES_KEY] = torch.tensor(self.mask.num_nodes, device=self.mask.device)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # `state_dict` is torch's own shallow copy, which is there to be changed.
        edges, nodes = state_dict.pop(prefix + EDGES_KEY, None), state_dict.pop(prefix + NODES_KEY, None)
        if edges is not None or nodes is not None:
            try:
                self._mask = _rebuild_mask(edges, nodes)
            except (TypeError, ValueError) as error:
                error_msgs.append(f'"{prefix}{EDGES_KEY}" is not a valid mask: {error}')
        # With assign=True the module is about to adopt the state dict's tensors, and so their device.
        adopted = state_dict.get(prefix + "out_proj.weight") if local_metadata.get("assign_to_params_buffers") else None
        self._move_mask_to((adopted if isinstance(adopted, Tensor) else self.out_proj.weight).device)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def _rebuild_mask(edges: object, nodes: object) -> SpatialMask:
    if not isinstance(edges, Tensor) or not isinstance(nodes, Tensor) or edges.is_meta or nodes.is_meta:
        raise TypeError(f"{EDGES_KEY} and {NODES_KEY} must both be given, as tensors with data")
    if nodes.numel() != 1 or nodes.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{NODES_KEY} must be one integer")
    return SpatialMask.from_edge_index(edges, int(nodes))
