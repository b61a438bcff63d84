"""What runs the launches: a GPU, Triton's interpreter, or nothing, so that the Python around them can be timed."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch

if TYPE_CHECKING:
    from weaver_kernels.backends.triton.launch import Kernel

_OLDEST_ARCHITECTURE = 80
_HOPPER = 90


class Loaded(NamedTuple):
    """The attributes of Triton's `CompiledKernel` that start it."""

    run: Callable[..., None]
    function: Any = None
    packed_metadata: Any = None


class Gpu:
    device_type = "cuda"

    def __init__(self) -> None:
        self.loaded: dict[Hashable, list[Loaded]] = {}  # the kernels of each pass, by configuration and device

    def describe(self) -> str:
        return f"on {torch.cuda.get_device_name()}"

    def fault(self, device: torch.device) -> str | None:
        if device.type != "cuda":
            return f"it takes CUDA tensors, not {device.type} ones"
        if torch.version.cuda is None:
            return "this build of torch has no CUDA"
        if not torch.cuda.is_available():
            return "torch finds no CUDA device"
        if self.architecture(device) < _OLDEST_ARCHITECTURE:
            return f"it needs a GPU of sm_{_OLDEST_ARCHITECTURE} or newer, not sm_{self.architecture(device)}"
        return None

    def declines(self, dtype: torch.dtype) -> str | None:
        return None

    def architecture(self, device: torch.device) -> int:
        major, minor = torch.cuda.get_device_capability(device)
        return 10 * major + minor

    def queries(self) -> tuple[Callable[[], int | None], Callable[[int | None], int]]:
        """Functions that give the current device's index, and a device's current stream."""
        from triton.runtime import driver

        return driver.active.get_current_device, driver.active.get_current_stream  # the first use needs a C compiler

    def load(self, kernel: Kernel, device: torch.device) -> Loaded:
        """On the current device, which must be `device`. Triton unloads the kernel once the result is dropped."""
        compiled = kernel.compile(self.architecture(device))
        compiled.run  # noqa: B018, since reading it loads the kernel, or raises if that needs too much shared memory
        return cast(Loaded, compiled)


class _Host(Gpu):
    """Takes CPU tensors, and plans as for an H100."""

    device_type = "cpu"

    def fault(self, device: torch.device) -> str | None:
        return None if device.type == "cpu" else f"{self.describe()}, it takes only CPU tensors"

    def architecture(self, device: torch.device) -> int:
        return _HOPPER

    def queries(self) -> tuple[Callable[[], int | None], Callable[[int | None], int]]:
        return lambda: None, lambda index: 0


class Interpreter(_Host):
    def describe(self) -> str:
        return "interpreted"

    def declines(self, dtype: torch.dtype) -> str | None:
        return "Triton's interpreter cannot multiply bfloat16 matrices" if dtype == torch.bfloat16 else None

    def load(self, kernel: Kernel, device: torch.device) -> Loaded:
        def run(programs: int, *given: Any) -> None:
            memory, *arguments = given[8:]  # after the rest of the grid, the stream, the function and the hooks
            typed = zip(memory, kernel.pointers, strict=True)
            kernel.function[(programs,)](tuple(_tensor_at(at, pointer.dtype) for at, pointer in typed), *arguments)

        return Loaded(run)


def _tensor_at(address: int, dtype: torch.dtype) -> torch.Tensor:
    if not address:  # an empty tensor's
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer((ctypes.c_char * dtype.itemsize).from_address(address), dtype=dtype)


class Counter(_Host):
    def __init__(self) -> None:
        super().__init__()
        self.launches: list[str] = []

    def describe(self) -> str:
        return "counting launches"

    def load(self, kernel: Kernel, device: torch.device) -> Loaded:
        name, note = kernel.function.__name__, self.launches.append
        return Loaded(lambda *arguments: note(name))


_GPU, _INTERPRETER = Gpu(), Interpreter()
_substitute: Gpu | None = None


def interpreted() -> bool:
    """Triton reads this when it is imported, so it must be set before the first call."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def active() -> Gpu:
    return _substitute or (_INTERPRETER if interpreted() else _GPU)


@contextmanager
def substituted(driver: Gpu) -> Iterator[None]:
    """Plan for another driver, in every thread."""
    from weaver_kernels.plan import forget_plans

    global _substitute
    outer, _substitute = _substitute, driver
    forget_plans()
    try:
        yield
    finally:
        _substitute = outer
        forget_plans()


@contextmanager
def counting() -> Iterator[list[str]]:
    """Take CPU tensors and do all of a call's own Python, but only note each launch's name. Results are garbage."""
    counter = Counter()
    with substituted(counter):
        yield counter.launches
