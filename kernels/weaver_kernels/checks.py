"""Argument checks for the public functions. The kernels rely on them."""

import math
import numbers

import torch
from torch import Tensor

from weaver_kernels.mask import SpatialMask

_FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_SMALLEST_EPS = 1e-30  # 1/eps must stay finite in float32


def operands(**tensors: Tensor) -> list[Tensor]:
    """Floating-point tensors of one device and one dtype, after any autocast."""
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
        if x.dtype not in _FLOAT_DTYPES:
            raise TypeError(f"{name} must be float32, bfloat16, float16 or float64, not {x.dtype}")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError(f"{name} must be a dense tensor, not sparse or nested")
    first_name, values = next(iter(tensors)), list(tensors.values())
    device = values[0].device
    if autocasting(device.type):
        dtype = torch.get_autocast_dtype(device.type)
        values = [x if x.dtype == torch.float64 else x.to(dtype) for x in values]
    for name, x in zip(tensors, values, strict=True):
        if x.device != device:
            raise ValueError(f"{name} is on {x.device}, but {first_name} is on {device}")
        if x.dtype != values[0].dtype:
            raise TypeError(f"{name} is {x.dtype}, but {first_name} is {values[0].dtype}")
    return values


def autocasting(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def shapes(**specs: tuple[Tensor, tuple[str, ...]]) -> None:
    """Each tensor has the named axes, and axes of one name agree. A leading "..." stands for any batch shape."""
    seen: dict[str, tuple[str, object]] = {}
    for name, (x, axes) in specs.items():
        sizes: tuple[object, ...] = tuple(x.shape)
        if axes[0] == "..." and len(sizes) >= len(axes) - 1:
            sizes = (sizes[: 1 - len(axes)], *sizes[1 - len(axes) :])
        if len(sizes) != len(axes):
            raise ValueError(f"{name} must have shape ({', '.join(axes)}), not {tuple(x.shape)}")
        for axis, size in zip(axes, sizes, strict=True):
            owner, expected = seen.setdefault(axis, (name, size))
            if size != expected:
                what = "batch shape" if axis == "..." else axis
                raise ValueError(f"{name} ({', '.join(axes)}) has {what} = {size}, but {owner} has {expected}")


def head_widths(**tensors: Tensor) -> None:
    for name, x in tensors.items():
        if x.shape[-1] < 1:
            raise ValueError(f"{name} must have a head width of at least 1")


def factor(name: str, a: Tensor, v: Tensor, v_axis: int) -> None:
    """A given factor (B|1, H|1, any, size of v's axis)."""
    batch, heads, size = v.shape[0], v.shape[3], v.shape[v_axis]
    if a.dim() != 4 or a.shape[0] not in (1, batch) or a.shape[1] not in (1, heads) or a.shape[3] != size:
        raise ValueError(f"{name} must have shape ({batch} or 1, {heads} or 1, any, {size}), not {tuple(a.shape)}")


def mask_fits(mask: SpatialMask | None, q: Tensor, k: Tensor) -> None:
    """For q (...,M,H,D) and k (...,N,H,D)."""
    if mask is None:
        return
    if not isinstance(mask, SpatialMask):
        raise TypeError(f"mask must be a SpatialMask, not {type(mask).__name__}; see SpatialMask.from_dense")
    if q.shape[-3] != mask.num_nodes or k.shape[-3] != mask.num_nodes:
        raise ValueError(f"mask has {mask.num_nodes} nodes, but there are {q.shape[-3]} queries and {k.shape[-3]} keys")
    if mask.device != q.device:
        raise ValueError(f"mask is on {mask.device}, but the tensors are on {q.device}; use mask.to(device)")


def number(name: str, value: float) -> float:
    if not isinstance(value, (float, int, torch.SymFloat, torch.SymInt, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not -math.inf < value < math.inf:
        raise ValueError(f"{name} must be finite, not {value}")
    return value if isinstance(value, torch.SymFloat) else float(value)  # `float` would fix a symbolic size


def epsilon(eps: float) -> float:
    if number("eps", eps) < _SMALLEST_EPS:
        raise ValueError(f"eps must be at least {_SMALLEST_EPS}, not {eps}")
    return float(eps)
