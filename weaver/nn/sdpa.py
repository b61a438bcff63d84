"""torch's `scaled_dot_product_attention`, on Weaver's kernels where they are faster."""

import itertools
import math

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as torch_attention

from weaver.nn._pairs import Pairs
from weaver.nn._routing import LEAST_NUMBERS, is_worth_routing, route
from weaver_kernels import SpatialMask


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | SpatialMask | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`: (..., H, L, D), (..., H, S, D), (..., H, S, Dv).

    `attn_mask` may also be a `SpatialMask`. Any other call goes to torch's own unless a kernel is known to be faster.
    """
    if isinstance(attn_mask, SpatialMask):
        return _attend(query, key, value, Pairs(attn_mask, causal=is_causal), dropout_p, scale, enable_gqa)
    if (
        query.numel() >= LEAST_NUMBERS
        and not key.is_nested
        and is_worth_routing(query.numel(), key.shape[-2], 4 if query.requires_grad or dropout_p else 1)
    ):
        pairs = _route(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
        if pairs is not None:
            return _attend(query, key, value, pairs._replace(causal=is_causal), dropout_p, scale, enable_gqa)
    # Each argument that torch must parse costs a tiny call about 1%, so the usual calls pass on only what they need.
    if scale is not None or enable_gqa:
        return torch_attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if dropout_p or is_causal:
        return torch_attention(query, key, value, attn_mask, dropout_p, is_causal)
    return torch_attention(query, key, value, attn_mask)


def _route(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, causal: bool, grouped: bool
) -> Pairs | None:
    """None also for what only torch takes, such as batch axes that broadcast, and for what it should refuse."""
    if query.is_nested or value.is_nested:
        return None
    q, k, v = query.shape, key.shape, value.shape
    if not 3 <= len(q) == len(k) == len(v) or q[-1] != k[-1] or k[-2] != v[-2] or not (k[-2] and v[-1]):
        return None
    heads_fit = q[-3] == k[-3] or (grouped and k[-3] > 0 and q[-3] % k[-3] == 0)
    if not heads_fit or q[:-3] != k[:-3] or k[:-2] != v[:-2] or not 0 <= dropout < 1:
        return None
    if mask is not None and (
        causal
        or not 2 <= mask.dim() <= len(q)
        or mask.shape[-1] != k[-2]
        or mask.dtype not in (torch.bool, torch.float32, query.dtype)
    ):
        return None
    backward = torch.is_grad_enabled() and (query.requires_grad or key.requires_grad or value.requires_grad)
    sizes = math.prod(q[:-2]), q[-2], k[-2], q[-1]
    return route(query, sizes, mask, allows=True, backward=backward, unfused=_is_unfused(query, value, dropout))


def _attend(
    query: Tensor, key: Tensor, value: Tensor, pairs: Pairs, dropout: float, scale: float | None, grouped: bool
) -> Tensor:
    if query.dim() == 2:
        return _attend(query[None], key[None], value[None], pairs, dropout, scale, grouped)[0]
    if grouped and key.shape[-3] != query.shape[-3]:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    out, _ = pairs.attend(query.transpose(-3, -2), key.transpose(-3, -2), value.transpose(-3, -2), dropout, scale)
    out = out.transpose(-3, -2)
    # Callers may `view` the result, so it must lie in memory as torch's would.
    learned = pairs.bias is not None and pairs.bias.requires_grad
    if learned or _is_unfused(query, value, dropout):
        return out.contiguous()
    return out if _axis_order(out) == _axis_order(query) else torch.empty_like(query, dtype=out.dtype).copy_(out)


def _is_unfused(query: Tensor, value: Tensor, dropout: float) -> bool:
    """Whether torch has no fused CPU kernel for the call, and so writes out every pair's weight."""
    return dropout > 0 or query.dim() > 4 or query.shape[-1] != value.shape[-1] or query.stride(-1) != 1


def _axis_order(x: Tensor) -> list[bool]:
    strides = [stride for stride, size in zip(x.stride()[:-1], x.shape[:-1], strict=True) if size > 1]
    return [outer > inner for outer, inner in itertools.combinations(strides, 2)]
