"""Argument checks for the public functions. The kernels rely on them."""

import math
import numbers
from typing import TypeVar

import torch
from torch import Tensor

from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain.scores import SCORES
from weaver_kernels.request import Inputs, Options

_FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_SMALLEST_EPS = 1e-30  # 1/eps must stay finite in float32
_HIGHEST_DROPOUT = 1 - 2**-26  # drops every pair, as 1 does, but 1 / (1 - rate) is finite

Operand = TypeVar("Operand", Tensor, Tensor | None)


def autocasting(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def autocast(x: Operand) -> Operand:
    """x as autocast would pass it to a matrix product. What is no such operand is left for the checks to name."""
    if isinstance(x, Tensor) and x.dtype in _FLOAT_DTYPES[:3] and autocasting(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def mask_tensors(mask: SpatialMask | None) -> tuple[Tensor | None, Tensor | None]:
    if mask is None:
        return None, None
    if not isinstance(mask, SpatialMask):
        raise TypeError(f"mask must be a SpatialMask, not {type(mask).__name__}; see SpatialMask.from_dense")
    return mask._index, mask._bits


def tensors(op: str, inputs: Inputs, mask: SpatialMask | None) -> None:
    q, k = inputs.q, inputs.k
    if op == "tanimoto_scores":
        _operands({"q": (q, "*q M D"), "k": (k, "*k N D")})
        if not all(a == b or 1 in (a, b) for a, b in zip(q.shape[-3::-1], k.shape[-3::-1], strict=False)):
            raise ValueError(f"the batch axes of q {tuple(q.shape)} and k {tuple(k.shape)} do not broadcast")
        return
    if op == "masked_attention":
        _operands({"q": (q, "* M H D"), "k": (k, "* N H D"), "v": (inputs.v, "* N H Dv")})
    else:
        temporal = {"q_t": (inputs.q_t, "B Pq H Dt"), "k_t": (inputs.k_t, "B P H Dt")}
        _operands({"v": (inputs.v, "B P N H Dv"), **temporal, "q_s": (q, "B Nq H Ds"), "k_s": (k, "B N H Ds")})

    queries, keys, heads = q.shape[-3], k.shape[-3], q.shape[-2]
    if mask is not None:
        if mask.num_queries != queries or mask.num_nodes != keys:
            sizes = f"{mask.num_nodes} nodes and {mask.num_queries} queries"
            raise ValueError(f"mask has {sizes}, but there are {keys} keys and {queries} queries")
        if mask.device != q.device and not q.is_meta:
            raise ValueError(f"mask is on {mask.device}, but the tensors are on {q.device}; use mask.to(device)")
    if inputs.bias is not None:
        _tensor("bias", inputs.bias, _FLOAT_DTYPES, q.device)
        if mask is None:
            _broadcasts("bias", inputs.bias, "(..., H, M, N)", (*inputs.batch, heads, queries, keys))
        else:
            _broadcasts("bias", inputs.bias, "(..., E, H)", (*inputs.batch, mask.num_edges, heads), exact_axis=-2)
    if inputs.present is not None:
        _tensor("present", inputs.present, (torch.bool,), q.device)
        _broadcasts("present", inputs.present, "(..., N)", (*inputs.batch, keys), exact_axis=-1)


def options(given: Options) -> Options:
    """The same options, with plain floats and bools."""
    if given.score not in SCORES:
        raise ValueError(f"score must be one of {SCORES}, not {given.score!r}")
    eps, dropout = _number("eps", given.eps), _number("dropout", given.dropout)
    if given.op != "masked_attention" and eps < _SMALLEST_EPS:
        raise ValueError(f"eps must be at least {_SMALLEST_EPS}, not {eps}")
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
    return given._replace(
        eps=float(eps),
        logit_scale=None if given.logit_scale is None else _number("scale", given.logit_scale),
        out_scale=_number("scale", given.out_scale),
        causal=bool(given.causal),
        dropout=min(float(dropout), _HIGHEST_DROPOUT),
        return_weights=bool(given.return_weights),
    )


def kronecker_factors(a_t: Tensor, a_s: Tensor, v: Tensor) -> None:
    _operands({"v": (v, "B P N H W"), "a_t": (a_t, "Bt Ht Pq Pt"), "a_s": (a_s, "Bs Hs Nq Ns")})
    batch, steps, nodes, heads, _ = v.shape
    for name, a, size in (("a_t", a_t, steps), ("a_s", a_s, nodes)):
        if a.shape[0] not in (1, batch) or a.shape[1] not in (1, heads) or a.shape[3] != size:
            raise ValueError(f"{name} must have shape ({batch} or 1, {heads} or 1, any, {size}), not {tuple(a.shape)}")


def _tensor(name: str, x: object, dtypes: tuple[torch.dtype, ...], device: torch.device | None) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
    if x.dtype not in dtypes:
        names = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} must be {names}, not {x.dtype}")
    if x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not sparse or nested")
    if device is not None and x.device != device:
        raise ValueError(f"{name} is on {x.device}, but the other tensors are on {device}")
    return x


def _operands(specs: dict[str, tuple[Tensor | None, str]]) -> None:
    """Floating-point tensors of one device and dtype, with the named axes.

    Axes of one name agree. A name that starts with * stands for any batch shape, and one with D for a head width.
    """
    first_name = next(iter(specs))
    first = _tensor(first_name, specs[first_name][0], _FLOAT_DTYPES, None)
    seen: dict[str, tuple[str, object]] = {}
    for name, (given, spec) in specs.items():
        x, axes = _tensor(name, given, _FLOAT_DTYPES, None), spec.split()
        if x.device != first.device:
            raise ValueError(f"{first_name} is on {first.device}, but {name} is on {x.device}")
        if x.dtype != first.dtype:
            raise TypeError(f"{first_name} is {first.dtype}, but {name} is {x.dtype}")
        sizes: tuple[object, ...] = tuple(x.shape)
        if spec[0] == "*" and len(sizes) >= len(axes) - 1:
            sizes = (sizes[: 1 - len(axes)], *sizes[1 - len(axes) :])
        if len(sizes) != len(axes):
            raise ValueError(f"{name} must have shape {_written(axes)}, not {tuple(x.shape)}")
        if axes[-1][0] == "D" and x.shape[-1] < 1:
            raise ValueError(f"{name} must have a head width of at least 1")
        for axis, size in zip(axes, sizes, strict=True):
            owner, expected = seen.setdefault(axis, (name, size))
            if size != expected:
                what = "batch shape" if axis == "*" else axis
                raise ValueError(f"{name} {_written(axes)} has {what} = {size}, but {owner} has {expected}")


def _written(axes: list[str]) -> str:
    return f"({', '.join('...' if axis[0] == '*' else axis for axis in axes)})"


def _broadcasts(name: str, x: Tensor, axes: str, shape: tuple[int, ...], exact_axis: int = 0) -> None:
    """A negative `exact_axis` must be there in full."""
    if not (
        -exact_axis <= x.dim() <= len(shape)
        and (not exact_axis or x.shape[exact_axis] == shape[exact_axis])
        and all(size == full or size == 1 for size, full in zip(x.shape[::-1], shape[::-1], strict=False))
    ):
        raise ValueError(f"{name} must have shape {axes}, broadcasting to {shape}, not {tuple(x.shape)}")


def _number(name: str, value: float) -> float:
    if not isinstance(value, (float, int, torch.SymFloat, torch.SymInt, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not -math.inf < value < math.inf:
        raise ValueError(f"{name} must be finite, not {value}")
    return value if isinstance(value, torch.SymFloat) else float(value)  # `float` would fix a symbolic size
