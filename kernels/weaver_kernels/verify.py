"""Comparing a backend with the float64 oracle, under a derived tolerance.

A result may be off by twice the `torch` backend's error, plus (eps(dtype) + eps(float32) * sqrt(terms)) * max|oracle|,
where `terms` counts the products summed into one element.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from weaver_kernels.backends import use_backend

_DENSE_ORACLE_LIMIT = 2000  # P*N above which the factored product stands in for `torch.kron`


class Deviation(NamedTuple):
    """The largest error in the output or in one gradient."""

    name: str
    error: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance  # False for NaN


def output_and_gradients(
    op: Callable[..., Tensor], inputs: Mapping[str, Tensor], backend: str, d_out: Tensor | None = None, **options: Any
) -> dict[str, Tensor]:
    """`out`, `d_out` (seeded, unless given) and `d_<name>` for each input. The inputs keep their strides."""
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    with use_backend(backend):
        out = op(**leaves, **options)
    if d_out is None:
        d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    grads = torch.autograd.grad(out, list(leaves.values()), d_out.to(out.dtype))
    return {"out": out.detach(), "d_out": d_out} | {f"d_{name}": grad for name, grad in zip(leaves, grads, strict=True)}


def deviations(
    op: Callable[..., Tensor], inputs: Mapping[str, Tensor], backend: str, d_out: Tensor | None = None, **options: Any
) -> list[Deviation]:
    """Run `op(**inputs, **options)` forward and backward on a backend, and measure each result against the oracle."""
    results = output_and_gradients(op, inputs, backend, d_out, **options)
    d_out = results.pop("d_out")
    pairs = max(_pairs_per_output(inputs), 1)
    oracle_backend = "reference" if pairs <= _DENSE_ORACLE_LIMIT else "torch"
    oracle = output_and_gradients(op, {n: x.double() for n, x in inputs.items()}, oracle_backend, d_out, **options)
    # The `torch` backend cannot be its own yardstick.
    yardstick = output_and_gradients(op, inputs, "reference" if backend == "torch" else "torch", d_out, **options)

    found = []
    for name, result in results.items():
        if result.shape != oracle[name].shape or result.dtype != d_out.dtype:
            found.append(Deviation(name, math.inf, 0.0))
            continue
        # The gradient of a score is itself a sum over the value's width.
        terms = pairs if name in ("out", "d_v") or "v" not in inputs else pairs * inputs["v"].shape[-1]
        rounding = torch.finfo(result.dtype).eps + torch.finfo(torch.float32).eps * math.sqrt(terms)
        tolerance = 2 * _largest(yardstick[name] - oracle[name]) + rounding * _largest(oracle[name])
        # An overflowed yardstick must not excuse anything.
        tolerance = tolerance if math.isfinite(tolerance) else rounding * _largest(oracle[name])
        found.append(Deviation(name, _largest(result - oracle[name]), tolerance))
    return found


def _pairs_per_output(inputs: Mapping[str, Tensor]) -> int:
    """How many terms the longest sum over positions has: over keys for the output, over queries for d_v."""
    if "v" not in inputs:
        return max(inputs["q"].shape[-2], inputs["k"].shape[-2], inputs["q"].shape[-1])
    v = inputs["v"]
    if "q" in inputs:
        return max(inputs["q"].shape[-3], v.shape[-3])
    if "a_t" in inputs:
        return max(v.shape[1] * v.shape[2], inputs["a_t"].shape[2] * inputs["a_s"].shape[2])
    return max(v.shape[1] * v.shape[2], inputs["q_t"].shape[1] * inputs["q_s"].shape[1])


def _largest(x: Tensor) -> float:
    return float(x.abs().max()) if x.numel() else 0.0
