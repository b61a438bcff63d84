"""The `triton` backend. Triton is imported only when the backend is asked about a device that it could serve.

`configuration` decides which kernels a call gets, `attention` and `scores` write down their launches in a `schedule`,
and a `launch.Pass` runs those on one of the `drivers`.
"""

import torch

from weaver_kernels.backends.interface import Call, Passes
from weaver_kernels.backends.triton import drivers
from weaver_kernels.backends.triton.configuration import Configuration, configure, past_limits

__all__ = ["configure", "declines", "describe", "plan", "unavailable"]

_OLDEST_TRITON = (3, 6)


def describe() -> str:
    """Triton's version and what runs the kernels."""
    driver = drivers.active()
    if reason := unavailable(torch.device(driver.device_type)):
        return reason
    import triton

    return f"Triton {triton.__version__}, {driver.describe()}"


def unavailable(device: torch.device) -> str | None:
    if reason := drivers.active().fault(device):
        return reason
    try:
        import triton
    except ImportError as error:
        return f"Triton cannot be imported ({error})"
    if tuple(int(number) for number in triton.__version__.split(".")[:2]) < _OLDEST_TRITON:
        return f"it needs Triton {'.'.join(map(str, _OLDEST_TRITON))} or newer, not {triton.__version__}"
    return None


def declines(call: Call) -> str | None:
    return drivers.active().declines(call.layouts.q.dtype) or past_limits(call)


def plan(call: Call, configuration: Configuration) -> Passes:
    """Each pass compiles its kernels when it first runs, so inference never compiles a gradient."""
    from weaver_kernels.backends.triton import attention, scores
    from weaver_kernels.backends.triton.launch import Pass

    op = scores if call.op == "tanimoto_scores" else attention
    return Passes(Pass(op.forward, call, configuration), Pass(op.backward, call, configuration))
