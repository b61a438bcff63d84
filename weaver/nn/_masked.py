"""A layer's spatial mask: it moves with the module and is saved with it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from weaver.nn._layer import AttentionLayer, require_mask
from weaver_kernels import SpatialMask

EDGES_KEY = "mask_edge_index"
NODES_KEY = "mask_num_nodes"


class MaskedLayer(AttentionLayer):
    """An attention layer with an optional `SpatialMask`.

    Native code trusts a mask's indices, so it never reads a buffer, which `to_empty`, `type` and others overwrite
    unchecked. The two buffers only mirror the mask, for tools that expect one behind each key of a state dict. Saving
    writes out the mask itself, and loading builds a new, validated one.
    """

    _mask: SpatialMask | None = None

    @property
    def mask(self) -> SpatialMask | None:
        return self._mask

    @mask.setter
    def mask(self, mask: SpatialMask | None) -> None:
        require_mask(mask)
        if mask is not None and mask.num_queries != mask.num_nodes:
            raise ValueError(f"mask must be square, not {mask.num_queries} by {mask.num_nodes}")
        self._keep_mask(mask, self.out_proj.weight.device)

    def extra_repr(self) -> str:
        mask = "None" if self.mask is None else f"({self.mask.num_nodes} nodes, {self.mask.num_edges} edges)"
        return f"{super().extra_repr()}, mask={mask}"

    def _graph(
        self, x: Tensor, mask: SpatialMask | None, present: Tensor | None, edge_bias: Tensor | None
    ) -> tuple[SpatialMask | None, Tensor | None]:
        """A call's mask, and its bias with a batch axis."""
        require_mask(mask)
        if mask is None and self._mask is not None:
            if self._mask.device != x.device and not x.is_meta:  # FSDP moves parameters without telling their module
                self._mask = self._mask.to(x.device)
            mask = self._mask
        if mask is not None and x.is_meta:
            mask = mask.to(x.device)
        if mask is not None and (mask.num_queries != x.shape[2] or mask.num_nodes != x.shape[2]):
            raise ValueError(f"x has {x.shape[2]} nodes, but the mask is {mask.num_queries} by {mask.num_nodes}")
        if edge_bias is None:
            return mask, None
        bias = self._batched_bias(edge_bias, mask, x.shape[0], x.shape[2])
        if present is None:
            return mask, bias
        # The operators skip absent keys, but a NaN in an absent query's row would reach the others' gradients.
        queries = present.any(0, keepdim=True) if bias.shape[0] == 1 else present
        kept = queries[:, None, :, None] if mask is None else queries[:, mask.to_edge_index()[1], None]
        return mask, torch.where(kept, bias, 0)

    def _keep_mask(self, mask: SpatialMask | None, device: torch.device) -> None:
        # The meta device would drop the edges, and `to_empty` could not bring them back.
        self._mask = mask if mask is None or device.type == "meta" or mask.device == device else mask.to(device)
        stored = _stored(self._mask)
        for key in (EDGES_KEY, NODES_KEY):
            self.register_buffer(key, stored[key].to(device) if stored else None)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._keep_mask(self._mask, self.out_proj.weight.device)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update(_stored(self._mask, prefix))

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
        self._keep_mask(self._mask, (adopted if isinstance(adopted, Tensor) else self.out_proj.weight).device)
        state_dict.update(_stored(self._mask, prefix))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def _stored(mask: SpatialMask | None, prefix: str = "") -> dict[str, Tensor]:
    if mask is None:
        return {}
    with torch.inference_mode(False):
        nodes = torch.tensor(mask.num_nodes, device=mask.device)
        return {prefix + EDGES_KEY: mask.to_edge_index(), prefix + NODES_KEY: nodes}


def _rebuild_mask(edges: object, nodes: object) -> SpatialMask:
    if not isinstance(edges, Tensor) or not isinstance(nodes, Tensor) or edges.is_meta or nodes.is_meta:
        raise TypeError(f"{EDGES_KEY} and {NODES_KEY} must both be given, as tensors with data")
    if nodes.numel() != 1 or nodes.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{NODES_KEY} must be one integer")
    return SpatialMask.from_edge_index(edges, int(nodes))
