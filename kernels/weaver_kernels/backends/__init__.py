"""Backend choice. One `refusal` serves the automatic choice, the error of a forced backend and `weaver info`."""

import functools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from weaver_kernels.backends import cpu, cuda, triton
from weaver_kernels.backends.interface import KernelBackend, Need
from weaver_kernels.backends.measured import gpu_order

KERNEL_BACKENDS: dict[str, KernelBackend] = {"cpu": cpu, "triton": triton, "cuda": cuda}
PLAIN_BACKENDS = ("torch", "reference")
BACKENDS = ("auto", *KERNEL_BACKENDS, *PLAIN_BACKENDS)
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_CANDIDATES = {"cpu": ("cpu",), "cuda": ("triton", "cuda")}


class _Request(threading.local):  # `torch.compile` can guard on this, but not on a context variable
    def __init__(self) -> None:
        self.backend = "auto"


_request = _Request()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's calls on "auto" (the default), "cpu", "triton", "cuda", "torch" or "reference"."""
    if name not in BACKENDS:
        raise ValueError(f"name must be one of {BACKENDS}, not {name!r}")
    outer = _request.backend
    _request.backend = name
    try:
        yield
    finally:
        _request.backend = outer


def requested_backend() -> str:
    return _request.backend


def refusal(name: str, need: Need) -> str | None:
    """Why that kernel backend cannot serve the call, or None if it can."""
    if need.dtype not in KERNEL_DTYPES:
        return f"it computes in float32, bfloat16 and float16, not {need.dtype}"
    return _unavailable(name, need.device_type) or KERNEL_BACKENDS[name].declines(need)


def route(need: Need) -> str:
    """The backend for a public call: a plain one, or the request to pass to the registered op."""
    requested = _request.backend
    if requested != "auto":
        return requested
    if need.dtype not in KERNEL_DTYPES or need.device_type not in _CANDIDATES:
        return "torch"
    reasons = []
    for name in _CANDIDATES[need.device_type]:
        reason = refusal(name, need)
        if reason is None:
            return "auto"
        reasons.append(f"{name}: {reason}")
    _warn_slow_path("; ".join(reasons))
    return "torch"


def resolve(requested: str, need: Need, nodes: int) -> str:
    """The kernel backend that a registered op runs."""
    names = (requested,) if requested != "auto" else gpu_order(need, nodes) if need.device_type == "cuda" else ("cpu",)
    for name in names:
        reason = refusal(name, need)
        if reason is None:
            return name
    raise RuntimeError(f"the {name!r} backend cannot run this {need.op} call: {reason}")


def backend_for(device: torch.device | str, dtype: torch.dtype, nodes: int = 207) -> str:
    """The backend that Kronecker-Tanimoto attention with heads of 16 gets, under the current request."""
    need = Need("kronecker_attention", "tanimoto", False, 16, 16, dtype, torch.device(device).type)
    routed = route(need)
    return routed if routed in PLAIN_BACKENDS else resolve(routed, need, nodes)


@torch.compiler.assume_constant_result
def _unavailable(name: str, device_type: str) -> str | None:
    return KERNEL_BACKENDS[name].unavailable(device_type)


@torch.compiler.assume_constant_result
def _warn_slow_path(reasons: str) -> None:
    _warn_once(f"weaver has no kernel for this call and uses the slower torch backend ({reasons}); see `weaver info`")


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)
