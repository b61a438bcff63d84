"""Choices that depend on the machine: device, precision, compiler and allocator."""

import ctypes
import importlib.util
import os
import platform
import shutil
import sysconfig
from pathlib import Path

import torch

from weaver.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(name: str | None = None) -> torch.device:
    """The named device; by default the GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu" or (kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))):
        return torch.device(name)
    raise InputError(
        f"--device {name} is not available: this machine has cpu and {torch.cuda.device_count()} cuda GPUs"
    )


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        # `torch.cuda.is_bf16_supported` would judge the current device. Every GPU that ROCm serves has it.
        return torch.version.hip is not None or torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """Whether the tools that torch.compile calls are installed."""
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        return False
    if device.type == "cuda":
        return importlib.util.find_spec("triton") is not None and shutil.which(os.environ.get("CC", "gcc")) is not None
    return platform.system() == "Linux" and shutil.which(os.environ.get("CXX", "g++")) is not None


def keep_allocator_warm() -> None:
    """Makes glibc keep freed memory, for the rest of the process.

    Otherwise every large tensor is mapped afresh, and faulting its pages in costs more than computing with it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
