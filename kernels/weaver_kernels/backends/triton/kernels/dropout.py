# mypy: disable-error-code="no-untyped-def"
"""Which weights dropout keeps, as `weaver_kernels.plain.dropout` specifies."""

import triton
import triton.language as tl


@triton.jit
def _mix(x):
    x = (x ^ x >> 16) * 0x21F0AAAD
    x = (x ^ x >> 15) * 0x735A2D97
    return x ^ x >> 15


@triton.jit
def _row_hashes(place, extent, pairing, queries):
    rows = (place.problem * extent.queries + queries) ^ tl.load(place.memory[pairing.seed])
    return _mix(_mix(rows.to(tl.uint32)) ^ (rows >> 32).to(tl.uint32))


@triton.jit
def drop(x, place, extent, pairing, own_nodes, other_nodes, plan: tl.constexpr):
    """x (own, other), with zeros for the dropped pairs. `pairing.gain` makes up for them."""
    if pairing.seed is not None:
        if plan.by_key:
            rows, keys = _row_hashes(place, extent, pairing, other_nodes)[None, :], own_nodes[:, None]
        else:
            rows, keys = _row_hashes(place, extent, pairing, own_nodes)[:, None], other_nodes[None, :]
        hashes = _mix(rows + keys.to(tl.uint32) * 0x9E3779B9)
        x = tl.where((hashes >> 8).to(tl.int32) >= pairing.threshold, x, 0.0)
    return x
