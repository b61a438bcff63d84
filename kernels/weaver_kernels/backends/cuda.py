"""The `cuda` backend: the kernels of csrc/cuda, on the tensors' device and torch's current stream there."""

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from weaver_kernels.backends import native
from weaver_kernels.backends.interface import Call, Passes, Tensors

_OLDEST_CAPABILITY = (8, 0)
_PLACEHOLDER = torch.empty(1, device="cpu")  # its address tells the library that a call has some tensor


class Configuration(NamedTuple):
    """The kernel instances of both passes, and the numbers that choose among the ways through them."""

    kernels: tuple[str, ...]
    dtype: torch.dtype
    score: str
    causal: bool
    masked: bool
    aligned: bool
    sizes: tuple[int, ...]  # head widths and steps


class Schedule(NamedTuple):
    """What one pass takes."""

    problem: bytes
    kernels: tuple[str, ...]  # one for each launch
    scratch_bytes: int
    refusal: str | None


class Report(ctypes.Structure):
    """`Schedule` in csrc/cuda/call.cuh."""

    _fields_ = [("scratch_bytes", ctypes.c_int64), ("kernels", ctypes.c_char * 512)]


@functools.cache
def library() -> ctypes.CDLL | str:
    """The loaded library, or the reason why it cannot be had. Loading it needs no GPU."""
    loaded = native.load_library("cuda")
    return loaded if isinstance(loaded, str) else declare_functions(loaded)


def required_library() -> ctypes.CDLL:
    loaded = library()
    if isinstance(loaded, str):
        raise RuntimeError(f"the cuda backend cannot run: {loaded}")
    return loaded


def declare_functions(loaded: ctypes.CDLL) -> ctypes.CDLL:
    """Tell ctypes the signatures of csrc/cuda/entry.cu."""
    for function in (loaded.weaver_cuda_try_device, loaded.weaver_cuda_schedule, loaded.weaver_cuda_run):
        function.restype = ctypes.c_char_p
    call = ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int
    loaded.weaver_cuda_schedule.argtypes = *call, ctypes.POINTER(Report)
    loaded.weaver_cuda_run.argtypes = *call, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
    return loaded


def describe() -> str:
    """The CUDA version that the library was built with."""
    loaded = library()
    if isinstance(loaded, str):
        return loaded
    version = loaded.weaver_cuda_runtime_version()
    return f"built with CUDA {version // 1000}.{version % 1000 // 10}"


def unavailable(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it takes CUDA tensors, not {device.type} ones"
    missing = [reason for reason in (library(), _missing_gpu()) if isinstance(reason, str)]
    if missing:
        return ", and ".join(missing)
    return _unfit(torch.cuda.current_device() if device.index is None else device.index)


def declines(call: Call) -> str | None:
    x, kronecker = call.layouts, call.op == "kronecker_attention"
    options = {
        "bias": x.bias is not None,
        "present": x.present is not None,
        "causal": call.causal and not kronecker,
        "dropout": call.dropout > 0,
        "return_weights": x.weights is not None,
    }
    if any(options.values()):
        return f"it covers {call.op} without {' or '.join(name for name, used in options.items() if used)}"
    if kronecker and call.edges is None and call.score != "tanimoto":
        return f"without a mask it covers Tanimoto scores, not {call.score}"
    return next(filter(None, (each.refusal for each in _schedules(call))), None)


def configure(call: Call) -> Configuration:
    x = call.layouts
    kernels = tuple(name for each in _schedules(call) for name in each.kernels)
    sizes = [x.q.shape[4]]
    if x.v is not None:
        sizes += x.v.shape[2], x.v.shape[5]
    if x.q_t is not None:
        sizes += x.q_t.shape[2], x.q_t.shape[4]
    return Configuration(
        kernels, x.q.dtype, call.score, call.causal, call.edges is not None, call.aligned, tuple(sizes)
    )


def plan(call: Call, configuration: Configuration) -> Passes:
    call = call._replace(aligned=configuration.aligned)
    return Passes(*(_pass(call, each) for each in _schedules(call)))


def schedule(call: Call, *, backward: bool) -> Schedule:
    """Has the library walk through a pass without running it, which needs no GPU."""
    problem, report = native.problem(call, backward=backward), Report()
    addresses = native.addresses(Tensors._make(None if x is None else _PLACEHOLDER for x in call.layouts))
    refusal = required_library().weaver_cuda_schedule(problem, addresses, call.aligned, report)
    return Schedule(problem, tuple(report.kernels.decode().split()), report.scratch_bytes, refusal and refusal.decode())


def _schedules(call: Call) -> list[Schedule]:
    return [schedule(call, backward=backward) for backward in (False, True)]


def _pass(call: Call, planned: Schedule) -> Callable[[Tensors], None]:
    problem, scratch_bytes, aligned, device = planned.problem, planned.scratch_bytes, call.aligned, call.device
    run, index = required_library().weaver_cuda_run, -1 if device.index is None else device.index

    def run_pass(tensors: Tensors) -> None:
        # Torch hands this memory out again only to later work on the same stream, so it may be dropped at once.
        scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=device) if scratch_bytes else None
        start = None if scratch is None else scratch.data_ptr()
        with torch.cuda.device(index):
            error = run(problem, native.addresses(tensors), aligned, start, index, _stream(index))
        if error:
            raise RuntimeError(f"the CUDA kernels could not be launched: {error.decode()}")

    return run_pass


def _stream(device_index: int) -> int:
    # As Triton and Inductor read it: `torch.cuda.current_stream` takes longer than a launch.
    return torch._C._cuda_getCurrentRawStream(device_index)


def _missing_gpu() -> str | None:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return f"torch finds no GPU with a driver for CUDA {torch.version.cuda}"
    return None


@functools.cache
def _unfit(device_index: int) -> str | None:
    major, minor = torch.cuda.get_device_capability(device_index)
    if (major, minor) < _OLDEST_CAPABILITY:
        return f"it needs compute capability 8.0, but {torch.cuda.get_device_name(device_index)} has {major}.{minor}"
    # The library has its own CUDA runtime, which may need a newer driver than torch's does.
    with torch.cuda.device(device_index):
        error = required_library().weaver_cuda_try_device(device_index)
    return error and f"its library, {describe()}, does not start here ({error.decode()})"
