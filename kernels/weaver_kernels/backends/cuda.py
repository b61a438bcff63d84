"""The `cuda` backend: the kernels of csrc/cuda, on the tensors' device and torch's current stream there."""

import ctypes
import functools

import torch
from torch import Tensor

from weaver_kernels.backends import native
from weaver_kernels.backends.interface import Attention, Gradients, Need, Outputs, Scores

DEVICE_TYPE = "cuda"
MAX_HEAD_WIDTH = 64
_OLDEST_CAPABILITY = (8, 0)


@functools.cache
def library() -> ctypes.CDLL | str:
    """The loaded library, or the reason why it cannot run."""
    loaded = native.load_library("cuda")
    missing = [reason for reason in (loaded, _missing_gpu()) if isinstance(reason, str)]
    if isinstance(loaded, str) or missing:
        return ", and ".join(missing)
    # The library has its own CUDA runtime, which may need a newer driver than torch's does.
    error = declare_functions(loaded).weaver_cuda_try_device(torch.cuda.current_device())
    if error:
        return f"its library, built with CUDA {_runtime_version(loaded)}, does not start here ({error.decode()})"
    return loaded


def declare_functions(loaded: ctypes.CDLL) -> ctypes.CDLL:
    """Tell ctypes the signatures of csrc/cuda/entry.cu."""
    loaded.weaver_cuda_try_device.restype = loaded.weaver_cuda_run.restype = ctypes.c_char_p
    loaded.weaver_cuda_scratch_bytes.restype = ctypes.c_int64
    loaded.weaver_cuda_run.argtypes = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
    return loaded


def describe() -> str:
    """The CUDA version and the card in use."""
    loaded = library()
    return loaded if isinstance(loaded, str) else f"CUDA {_runtime_version(loaded)}, {torch.cuda.get_device_name()}"


def unavailable(device_type: str) -> str | None:
    if device_type != DEVICE_TYPE:
        return f"it takes CUDA tensors, not {device_type} ones"
    loaded = library()
    return loaded if isinstance(loaded, str) else None


def declines(need: Need) -> str | None:
    if need.depth > MAX_HEAD_WIDTH or need.width > MAX_HEAD_WIDTH:
        return f"it covers head widths up to {MAX_HEAD_WIDTH}, not {max(need.depth, need.width)}"
    if need.op == "kronecker_attention" and not need.masked and need.score != "tanimoto":
        return f"without a mask it covers Tanimoto scores, not {need.score}"
    return None


def attention_forward(call: Attention, outputs: Outputs) -> None:
    _run(native.attention_problem(call, outputs), call.q.device)


def attention_backward(call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None:
    _run(native.attention_problem(call, outputs, d_out, grads), call.q.device)


def scores_forward(call: Scores, out: Tensor) -> None:
    _run(native.scores_problem(call, out), call.q.device)


def scores_backward(call: Scores, d_out: Tensor, d_q: Tensor, d_k: Tensor) -> None:
    _run(native.scores_problem(call, d_out, (d_q, d_k)), call.q.device)


def _run(problem: bytes, device: torch.device) -> None:
    loaded = library()
    assert not isinstance(loaded, str)
    # Torch hands this memory out again only to later work on the same stream, so it may be dropped at once.
    size = loaded.weaver_cuda_scratch_bytes(problem)
    scratch = torch.empty(size, dtype=torch.uint8, device=device) if size else None
    index = -1 if device.index is None else device.index
    with torch.cuda.device(index):
        error = loaded.weaver_cuda_run(problem, None if scratch is None else scratch.data_ptr(), index, _stream(index))
    if error:
        raise RuntimeError(f"the CUDA kernels could not be launched: {error.decode()}")


def _stream(device_index: int) -> int:
    # As Triton and Inductor read it: `torch.cuda.current_stream` takes longer than a launch.
    return torch._C._cuda_getCurrentRawStream(device_index)


def _missing_gpu() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return f"torch finds no GPU with a driver for CUDA {torch.version.cuda}"
    for index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(index)
        if (major, minor) < _OLDEST_CAPABILITY:
            return f"it needs compute capability 8.0, but {torch.cuda.get_device_name(index)} has {major}.{minor}"
    return None


def _runtime_version(loaded: ctypes.CDLL) -> str:
    version = loaded.weaver_cuda_runtime_version()
    return f"{version // 1000}.{version % 1000 // 10}"
