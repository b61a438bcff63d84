"""What this machine is, and the most that it can do."""

import contextlib
import functools
import platform
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch

from weaver.benchmarks.timing import seconds_per_call
from weaver.machine import has_bfloat16


def describe(device: torch.device) -> str:
    threads = torch.get_num_threads()
    on_cpu = f"{processor()}, {threads} thread{'s' * (threads > 1)}"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else on_cpu
    return f"{hardware}, torch {torch.__version__}"


def processor() -> str:
    return torch.cpu.get_capabilities().get("cpu_name") or platform.machine()


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def multiplies(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the hardware has matrix products in that type. If not, PyTorch is faster through float32."""
    if device.type == "cuda" or dtype == torch.float32:
        return True
    if dtype == torch.bfloat16:
        return has_bfloat16(device)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_fp16", "fp16_arith"))


def can_switch_to_onednn(dtype: torch.dtype, device: torch.device) -> bool:
    """With AMX, `onednn_matmul` would round to bfloat16. 16-bit products go to oneDNN anyway."""
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    in_float32 = dtype == torch.float32 or not multiplies(dtype, device)
    has = torch.cpu.get_capabilities().get
    return in_float32 and bool(has("avx512_bf16")) and not has("amx_tile")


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
def gemm_rate(dtype: torch.dtype, device: torch.device) -> float:
    """FLOP per second, of the best large matrix product."""
    size = 8192 if device.type == "cuda" else 1536
    dtype = dtype if multiplies(dtype, device) else torch.float32
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    seconds = _best(lambda: a @ b, device)
    if can_switch_to_onednn(dtype, device):
        with onednn_matmul():
            seconds = min(seconds, _best(lambda: a @ b, device))
    if device.type == "cuda" and dtype == torch.float32:  # three float16 products give float32's accuracy
        return max(2 * size**3 / seconds, gemm_rate(torch.float16, device) / 3)
    return 2 * size**3 / seconds


@functools.cache
def copy_rate(device: torch.device) -> float:
    """Bytes per second, read plus written, of a large copy."""
    source, target = torch.ones(2, 2**28 if device.type == "cuda" else 2**26, device=device)
    return 2 * source.nbytes / _best(lambda: target.copy_(source), device)


def _best(call: Callable[[], object], device: torch.device) -> float:
    return min(seconds_per_call(call, device) for _ in range(8))
