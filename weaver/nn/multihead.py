"""torch's `MultiheadAttention`, on Weaver's kernels where they are faster."""

import math
import threading
from typing import Any

import torch
from torch import Tensor, nn

from weaver.nn._encoder_layer import FusedLayerDetour
from weaver.nn._layer import project_heads
from weaver.nn._linear import linear
from weaver.nn._pairs import Pairs, holds_bias, is_readable
from weaver.nn._routing import LEAST_NUMBERS, is_worth_routing, route
from weaver_kernels import SpatialMask


class _Thread(threading.local):
    in_forward = False  # whether `forward` has already left the current call to torch


_thread = _Thread()


class MultiheadAttention(nn.MultiheadAttention):
    """`torch.nn.MultiheadAttention`, with its constructor, call and state dict.

    `attn_mask` may also be a `SpatialMask` of the allowed pairs. Any other call goes to torch's own unless a kernel is
    known to be faster.
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | SpatialMask | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if isinstance(attn_mask, SpatialMask):
            if self._suits_kernels(query, key, value, key_padding_mask, None):
                pairs = _with_padding(Pairs(attn_mask, causal=is_causal), key_padding_mask)
                return self._attend(query, key, value, pairs, need_weights, average_attn_weights)
            allowed = attn_mask.to_dense()
            attn_mask, is_causal = ~(allowed.tril() if is_causal else allowed), False
        elif query.numel() >= LEAST_NUMBERS:
            routed = self._route(query, key, value, key_padding_mask, attn_mask, need_weights, is_causal)
            if routed is not None:
                return self._attend(query, key, value, routed, need_weights, average_attn_weights)
        arguments = query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        if self.training or torch.compiler.is_compiling():
            return super().forward(*arguments)
        _thread.in_forward = True
        try:
            return super().forward(*arguments)
        finally:
            _thread.in_forward = False

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Any, int | None]:
        """torch calls this just before its fused inference routines, of which the encoder layer's skips `forward`."""
        padding = key_padding_mask
        if not (torch.compiler.is_compiling() or _thread.in_forward):
            pairs = query.numel() >= LEAST_NUMBERS and self._route(
                query, query, query, padding, attn_mask, False, False
            )
            if pairs:
                return FusedLayerDetour(lambda x: self._attend(x, x, x, pairs, False, False)[0]), None
            # The fused routine would block every pair whose mask is not 0, so it never gets a bias, whatever the size.
            if holds_bias(attn_mask) or holds_bias(padding):
                return FusedLayerDetour(
                    lambda x: MultiheadAttention.forward(self, x, x, x, padding, False, attn_mask)[0]
                ), None
        return super().merge_masks(attn_mask, padding, query)

    def _sizes(self, x: Tensor) -> tuple[int, int]:
        """The batch and the length."""
        if x.dim() == 2:
            return 1, x.shape[0]
        return (x.shape[0], x.shape[1]) if self.batch_first else (x.shape[1], x.shape[0])

    def _suits_kernels(
        self, query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, mask: Tensor | None
    ) -> bool:
        """False for what only torch has, and for a mistake, which torch then names."""
        if self.bias_k is not None or self.add_zero_attn or query.is_nested or key.is_nested or value.is_nested:
            return False
        if query.dim() not in (2, 3) or key.dim() != query.dim() or key.shape[:-1] != value.shape[:-1]:
            return False
        (batch, queries), (key_batch, keys) = self._sizes(query), self._sizes(key)
        return (
            (key_batch, query.shape[-1], key.shape[-1], value.shape[-1])
            == (batch, self.embed_dim, self.kdim, self.vdim)
            and keys > 0
            and _is_mask(padding, [(batch, keys) if query.dim() == 3 else (keys,)])
            and _is_mask(mask, [(queries, keys), (batch * self.num_heads, queries, keys)])
        )

    def _route(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        padding: Tensor | None,
        mask: Tensor | None,
        need_weights: bool,
        is_causal: bool,
    ) -> Pairs | None:
        # torch's module is at its best in inference, and when it may write out the weights.
        backward = torch.is_grad_enabled() and (query.requires_grad or self.out_proj.weight.requires_grad)
        gain = 3 if backward and not need_weights else 0.5
        if key.is_nested or not is_worth_routing(query.numel(), key.shape[-2 if self.batch_first else 0], gain):
            return None
        if (is_causal and mask is None) or not self._suits_kernels(query, key, value, padding, mask):
            return None
        (batch, queries), (_, keys) = self._sizes(query), self._sizes(key)
        causal = is_causal and padding is None and not need_weights  # only then does torch take the hint
        if causal:
            mask = None
        elif mask is not None and mask.dim() == 3:
            mask = mask.unflatten(0, (batch, self.num_heads))
        pairs = route(
            query,
            (batch * self.num_heads, queries, keys, self.head_dim),
            mask,
            allows=False,
            backward=backward,
            unfused=self.training and self.dropout > 0,
            weights=need_weights,
        )
        if pairs is None or (need_weights and _may_leave_a_query_no_key(mask, padding)):
            return None
        return _with_padding(pairs._replace(causal=causal), padding)

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, pairs: Pairs, need_weights: bool, average: bool
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = self._project(query, key, value)
        heads, weights = pairs.attend(q, k, v, self.dropout if self.training else 0.0, weights=need_weights)
        merged = heads.flatten(-2)
        if query.dim() == 3 and not self.batch_first:
            merged = merged.transpose(0, 1)
        out = linear(merged, self.out_proj.weight, self.out_proj.bias)
        if weights is not None:
            weights = _dense_weights(weights, pairs.mask, average)
        if query.dim() == 2:
            return out[0], None if weights is None else weights[0]
        return out, weights

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Each (B, length, H, D)."""

        def project(x: Tensor, weight: Tensor, bias: Tensor | None, parts: int) -> tuple[Tensor, ...]:
            x = x[None] if x.dim() == 2 else x if self.batch_first else x.transpose(0, 1)
            return project_heads(x, weight, bias, self.num_heads, parts)

        if self._qkv_same_embed_dim and query is key and key is value:
            return [*project(query, self.in_proj_weight, self.in_proj_bias, 3)]
        separate = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        weights = self.in_proj_weight.chunk(3) if self._qkv_same_embed_dim else separate
        biases = (None, None, None) if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [project(x, w, b, 1)[0] for x, w, b in zip((query, key, value), weights, biases, strict=True)]


def _is_mask(mask: Tensor | None, shapes: list[tuple[int, ...]]) -> bool:
    return mask is None or (mask.shape in shapes and (mask.dtype == torch.bool or mask.is_floating_point()))


def _with_padding(pairs: Pairs, padding: Tensor | None) -> Pairs:
    return pairs if padding is None else pairs.with_keys(padding, allows=False)


def _may_leave_a_query_no_key(mask: Tensor | None, padding: Tensor | None) -> bool:
    """With `need_weights`, torch gives such a query NaN, where the kernels give zeros."""
    if not all(x is None or is_readable(x) for x in (mask, padding)):
        return True
    blocked = None if mask is None else _blocks(mask)
    if padding is not None:
        padded = _blocks(padding)[..., None, None, :]
        blocked = padded if blocked is None else blocked | padded
    return blocked is not None and bool(blocked.numpy().all(-1).any())


def _blocks(mask: Tensor) -> Tensor:
    return mask == -math.inf if mask.is_floating_point() else mask


def _dense_weights(weights: Tensor, mask: SpatialMask | None, average: bool) -> Tensor:
    """The operator's weights as (B, H, L, S), or averaged over heads as (B, L, S)."""
    if mask is None:
        return weights.mean(1) if average else weights
    on_edges = weights.mean(-1) if average else weights.mT
    sources, targets = mask.to_edge_index()
    dense = on_edges.new_zeros(*on_edges.shape[:-1], mask.num_queries * mask.num_nodes)
    dense = dense.scatter_(-1, (targets * mask.num_nodes + sources).expand_as(on_edges), on_edges)
    return dense.unflatten(-1, (mask.num_queries, mask.num_nodes))
