"""Triton's real compiler, `CompiledKernel` and C launcher, over a libcuda that only looks at the launches."""

import contextlib
import ctypes
import subprocess
from pathlib import Path

import pytest
import torch
from triton.backends.nvidia import driver as nvidia

from weaver_kernels.backends.triton import drivers

STREAM = 0x5EA0
# All else that Triton's modules are linked to. These need only succeed.
_IDLE = """cuCtxGetDevice cuCtxGetLimit cuCtxSetCurrent cuCtxSetLimit cuDeviceGet cuDevicePrimaryCtxRetain
cuDriverGetVersion cuFuncSetAttribute cuFuncSetCacheConfig cuGetErrorString cuModuleUnload cuPointerGetAttribute
cuPointerGetAttributes"""


class LaunchConfig(ctypes.Structure):
    _fields_ = [
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    ]


OnLaunch = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(LaunchConfig), ctypes.POINTER(ctypes.c_void_p))


class GpuForCpuTensors(drivers.Gpu):
    def fault(self, device):
        return None


@contextlib.contextmanager
def stub_driver(folder):
    """Yields the library. It cannot be unloaded, so the process is of no use for a real GPU afterwards."""
    idle, library = folder / "idle.c", folder / "libcuda.so.1"
    idle.write_text("".join(f"int {name}() {{ return 0; }}\n" for name in _IDLE.split()))
    sources = [Path(__file__).with_name("libcuda.c"), idle, f"-I{nvidia.include_dirs[0]}"]
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, *sources], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_LIBCUDA_PATH", str(folder))
        patch.setattr(nvidia.CudaDriver, "is_active", staticmethod(lambda: True))
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch.cuda, "device", lambda index: contextlib.nullcontext())
        patch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
        patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: STREAM, raising=False)
        yield ctypes.CDLL(str(library))
