"""The backends, and which one this thread has asked for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from weaver_kernels.backends import cpu, cuda, triton
from weaver_kernels.backends.interface import KernelBackend

KERNEL_BACKENDS: dict[str, KernelBackend] = {"cpu": cpu, "triton": triton, "cuda": cuda}
PLAIN_BACKENDS = ("torch", "reference")
BACKENDS = ("auto", *KERNEL_BACKENDS, *PLAIN_BACKENDS)
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
CANDIDATES: dict[str, tuple[str, ...]] = {"cpu": ("cpu",), "cuda": ("triton", "cuda")}  # what `auto` tries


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


def has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether any backend has kernels for such tensors. Meta tensors stand for ones that have."""
    return dtype in KERNEL_DTYPES and (device.type in CANDIDATES or device.type == "meta")
