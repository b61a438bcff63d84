"""Whether a drop-in's call goes to Weaver's kernels or to torch's own. docs/porting.md lists the rules."""

import torch
from torch import Tensor

from weaver.nn._pairs import Pairs, as_bias, as_spatial_mask, is_readable
from weaver.nn._processor import HAS_MATRIX_UNITS, MKL_IS_SLOW
from weaver_kernels.backends import KERNEL_BACKENDS, KERNEL_DTYPES, cpu, requested_backend
from weaver_kernels.dispatch import saved_tensors_are_hooked
from weaver_kernels.watching import asked_while_compiling

# `route` takes some microseconds, which would show in a small call. Two cheaper tests come first: how many numbers the
# queries hold, and then `is_worth_routing`.
LEAST_NUMBERS = 8192
_LEAST_PRODUCTS = 2_500_000  # for each thread

# Nanoseconds on one core: torch's fused forward pass, and the conversion of a mask.
_PER_SLICE, _PER_PAIR, _PER_PRODUCT = 1000, 0.6, 0.06
_READING_A_PAIR, _BUILDING_A_PAIR, _BUILDING_AN_EDGE = 0.15, 0.5, 5

_LIBRARY = cpu.library()
_HAS_FAST_KERNELS = not isinstance(_LIBRARY, str) and _LIBRARY.threaded and _LIBRARY.level > 0
_HAS_WIDER_VECTORS = MKL_IS_SLOW and not isinstance(_LIBRARY, str) and _LIBRARY.level >= cpu.LEVELS.index("avx512")


def is_worth_routing(numbers: int, keys: int, gain: float) -> bool:
    """Each of the queries' numbers costs a product with each key, and about 40 products' time to fetch.

    `gain` says how much more there is to save in this kind of call than in the function's forward pass.
    """
    return numbers * (keys + 40) * gain >= _LEAST_PRODUCTS * _threads()


def route(
    query: Tensor,
    sizes: tuple[int, int, int, int],
    mask: Tensor | None,
    *,
    allows: bool,
    backward: bool,
    unfused: bool,
    weights: bool = False,
) -> Pairs | None:
    """How the kernels take the call, or None if torch should.

    Args:
        sizes: how many (batch item, head) slices there are, and the queries, keys and head width of each.
        mask: broadcasts to (..., H, queries, keys). If it is bool, the value `allows` lets a pair attend.
        backward: whether a backward pass will follow.
        unfused: whether torch would write out every pair's weight, though the kernels need not.
        weights: whether both must write them out.
    """
    slices, queries, keys, depth = sizes
    if mask is not None and mask.requires_grad and torch.is_grad_enabled():
        backward = unfused = True
    time = slices * (_PER_SLICE + queries * keys * (_PER_PAIR + depth * _PER_PRODUCT))
    time *= (3 if backward else 1) * (2 if unfused else 1) / _threads()
    # A checkpoint may repeat the call outside `use_backend`, and must then take the same way.
    forced = requested_backend() in KERNEL_BACKENDS and not saved_tensors_are_hooked()
    if not forced and not (_HAS_FAST_KERNELS and query.is_cpu):
        return None
    on_matrix_units = HAS_MATRIX_UNITS and (query.dtype != torch.float32 or torch.is_autocast_enabled("cpu"))
    dense = forced or _dense_kernels_win(queries, keys, depth, unfused, weights, on_matrix_units)
    if not (dense or mask is not None) or _needs_torch(query, mask):
        return None
    if mask is None:
        return Pairs()
    if mask.shape[-2] == 1 and mask.dim() > 2 and mask.shape[-3] == 1:
        return Pairs().with_keys(mask[..., 0, 0, :], allows) if dense else None
    # Converting must take a small part of the time, and looking at a mask that then goes to torch next to none.
    pairs = queries * keys
    shared = mask.shape[-2] == queries and mask.numel() == pairs
    if shared and pairs * _READING_A_PAIR < time * (0.05 if dense else 0.02) and is_readable(mask):
        affordable = (time / 4 - pairs * _BUILDING_A_PAIR) / _BUILDING_AN_EDGE
        sparse_enough = pairs * (0.05 if on_matrix_units or weights else 1 if dense else 0.2)
        if converted := as_spatial_mask(mask.reshape(queries, keys), allows, min(affordable, sparse_enough)):
            return converted
    return Pairs(bias=as_bias(mask, allows)) if dense else None


def _dense_kernels_win(
    queries: int, keys: int, depth: int, unfused: bool, weights: bool, on_matrix_units: bool
) -> bool:
    if queries < min(keys, 32):  # too few to repay packing the keys
        return False
    if queries <= 16 and depth <= 64:  # torch's time goes into starting each slice's products
        return True
    return not on_matrix_units and (unfused or (_HAS_WIDER_VECTORS and not weights))


def _needs_torch(query: Tensor, mask: Tensor | None) -> bool:
    return (
        query.dtype not in KERNEL_DTYPES
        or torch.compiler.is_exporting()  # an exported program should not need Weaver without cause
        or _is_transformed(query)
        or (mask is not None and _is_transformed(mask))
        or not _fused_attention_is_allowed()
    )


def _is_transformed(x: Tensor) -> bool:
    """Whether x may stand for other values, or carry a tangent. torch has no public way to ask."""
    return (
        type(x) not in (Tensor, torch.nn.Parameter)
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


@asked_while_compiling
def _threads() -> int:
    return torch.get_num_threads()


@asked_while_compiling
def _fused_attention_is_allowed() -> bool:
    """Not under `sdpa_kernel(SDPBackend.MATH)`. Despite its name, the switch also holds for the CPU."""
    return torch.backends.cuda.flash_sdp_enabled()
