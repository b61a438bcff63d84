"""What this machine is, and the most that it can do."""

import contextlib
import functools
import importlib.metadata
import os
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from weaver.benchmarks.timing import seconds_per_call
from weaver.machine import has_bfloat16
from weaver_kernels.backends import cpu


class Ceiling(NamedTuple):
    flops: float  # per second, of the best large matrix product
    bytes: float  # per second, read plus written, of a large copy


def describe(device: torch.device) -> dict[str, Any]:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("triton",) * (device.type == "cuda") + ("torch-geometric", "pykeops"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{processor()}, {cpu.describe()}"
    return {"device": device.type, "hardware": hardware, "versions": versions}


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def multiplies(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the hardware has matrix products in that type. If not, PyTorch is faster through float32."""
    if device.type == "cuda" or dtype == torch.float32:
        return True
    if dtype == torch.bfloat16:
        return has_bfloat16(device)
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_fp16_supported()


def can_switch_to_onednn(dtype: torch.dtype, device: torch.device) -> bool:
    """With AMX, `onednn_matmul` would round to bfloat16. 16-bit products go to oneDNN anyway."""
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    in_float32 = dtype == torch.float32 or not multiplies(dtype, device)
    return in_float32 and torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


@contextlib.contextmanager
def onednn_matmul() -> Iterator[None]:
    """Sends float32 `torch.matmul` to oneDNN instead of MKL, which on AMD processors runs at half the rate.

    The setting allows oneDNN to round to bfloat16, which it does only with AMX; elsewhere it stays in float32.
    """
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def ceiling(dtype: torch.dtype, device: torch.device) -> Ceiling:
    size = 8192 if device.type == "cuda" else 1536
    dtype = dtype if multiplies(dtype, device) else torch.float32
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    seconds = _best(lambda: a @ b, device)
    if can_switch_to_onednn(dtype, device):
        with onednn_matmul():
            seconds = min(seconds, _best(lambda: a @ b, device))
    return Ceiling(2 * size**3 / seconds, _copy_rate(device))


@functools.cache
def _copy_rate(device: torch.device) -> float:
    source, target = torch.ones(2, 2**28 if device.type == "cuda" else 2**26, device=device)
    return 2 * source.nbytes / _best(lambda: target.copy_(source), device)


def _best(call: Callable[[], object], device: torch.device) -> float:
    return min(seconds_per_call(call, device) for _ in range(8))


def processor() -> str:
    path = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.+)$", path.read_text() if path.exists() else "", re.M))
    return f"{fields['model name']} (family {fields['cpu family']})" if len(fields) == 2 else platform.machine()
