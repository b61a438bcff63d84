"""The `triton` backend. Triton is imported only when the backend is asked about a device that it could serve."""

import functools
import os

import torch
from torch import Tensor

from weaver_kernels.backends.interface import Attention, Gradients, Need, Outputs, Scores

_OLDEST_TRITON = (3, 6)
_OLDEST_CAPABILITY = (8, 0)


def interpreted() -> bool:
    """Triton reads this when it is imported, so it must be set before the first call."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def describe() -> str:
    """Triton's version and what runs the kernels."""
    reason = unavailable("cpu" if interpreted() else "cuda")
    if reason is not None:
        return reason
    import triton

    return f"Triton {triton.__version__}, {'interpreted' if interpreted() else f'on {torch.cuda.get_device_name()}'}"


@functools.cache
def unavailable(device_type: str) -> str | None:
    if interpreted():
        return _triton_fault() if device_type == "cpu" else "under TRITON_INTERPRET=1 it takes only CPU tensors"
    if device_type != "cuda":
        return f"it takes CUDA tensors, not {device_type} ones"
    return _gpu_fault() or _triton_fault()


def declines(need: Need) -> str | None:
    if need.device_type == "cpu" and need.dtype == torch.bfloat16:
        return "Triton's interpreter cannot multiply bfloat16 matrices"
    return None


def attention_forward(call: Attention, outputs: Outputs) -> None:
    from weaver_kernels.backends.triton import temporal

    temporal.forward(call, outputs)


def attention_backward(call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None:
    from weaver_kernels.backends.triton import temporal

    temporal.backward(call, outputs, d_out, grads)


def scores_forward(call: Scores, out: Tensor) -> None:
    from weaver_kernels.backends.triton import scores

    scores.forward(call, out)


def scores_backward(call: Scores, d_out: Tensor, d_q: Tensor, d_k: Tensor) -> None:
    from weaver_kernels.backends.triton import scores

    scores.backward(call, d_out, d_q, d_k)


def _gpu_fault() -> str | None:
    if torch.version.cuda is None:
        return "this build of torch has no CUDA"
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    major, minor = max(torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
    if (major, minor) < _OLDEST_CAPABILITY:
        return f"it needs a GPU of sm_80 or newer, not sm_{major}{minor}"
    return None


def _triton_fault() -> str | None:
    try:
        import triton
    except ImportError as error:
        return f"Triton cannot be imported ({error})"
    if tuple(int(number) for number in triton.__version__.split(".")[:2]) < _OLDEST_TRITON:
        return f"it needs Triton {'.'.join(map(str, _OLDEST_TRITON))} or newer, not {triton.__version__}"
    return None
