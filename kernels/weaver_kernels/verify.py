"""Comparing an operator on a backend with the float64 oracle, under the tolerance of `tolerance`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from weaver_kernels.backends import use_backend
from weaver_kernels.tolerance import Deviation, deviation

_DENSE_ORACLE_LIMIT = 2000  # P*N above which the factored product stands in for `torch.kron`


def output_and_gradients(
    op: Callable[..., Tensor], inputs: Mapping[str, Tensor], backend: str, d_out: Tensor | None = None, **options: Any
) -> dict[str, Tensor]:
    """`out`, any `weights`, `d_out` (seeded, unless given) and `d_<name>` for each input, strides kept."""
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items()}
    device = next(iter(inputs.values())).device
    with use_backend(backend), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(0)  # so that dropout keeps the same weights on every backend
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(0)
        results = op(**leaves, **options)
    out, weights = results if isinstance(results, tuple) else (results, None)
    if d_out is None:
        d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    found, upstream = {"out": out}, [d_out.to(out.dtype)]
    if weights is not None:
        found["weights"] = weights
        upstream.append(torch.randn(weights.shape, generator=torch.Generator().manual_seed(1)).to(d_out).to(weights))
    grads = torch.autograd.grad(list(found.values()), list(leaves.values()), upstream)
    found = {name: x.detach() for name, x in found.items()} | {"d_out": d_out}
    return found | {f"d_{name}": grad for name, grad in zip(leaves, grads, strict=True)}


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
        dtype = inputs["bias"].dtype if name == "d_bias" else d_out.dtype
        if result.shape != oracle[name].shape or result.dtype != dtype:
            found.append(Deviation(name, math.inf, 0.0))
            continue
        # The gradient of a score is itself a sum over the value's width.
        terms = pairs if name in ("out", "d_v") or "v" not in inputs else pairs * inputs["v"].shape[-1]
        found.append(deviation(name, result, oracle[name], yardstick[name], d_out.dtype, terms))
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
