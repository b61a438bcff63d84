"""The `cuda` backend without a GPU, for counting its launches and for emulating its kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from weaver_kernels.backends import cuda
from weaver_kernels.plan import forget_plans

STREAM = 0x7F00_0000_1234  # a handle that does not fit 32 bits


@contextmanager
def on_cpu_tensors(library: ctypes.CDLL | SimpleNamespace) -> Iterator[None]:
    """Makes the backend take CPU tensors, and hand them to that library."""
    forget_plans()
    try:
        with mock.patch.multiple(cuda, library=lambda: library, unavailable=lambda _: None, _stream=lambda _: STREAM):
            yield
    finally:
        forget_plans()


@contextmanager
def counting() -> Iterator[list[str]]:
    """Calls on CPU tensors do all their host work, but add their kernels' names to the list instead of launching.

    Their results are left uninitialised. It raises `RuntimeError` if the library was not built.
    """
    walk, report, launches = cuda.required_library().weaver_cuda_schedule, cuda.Report(), []

    def run(problem: bytes, addresses: bytes, aligned: bool, scratch: int, device: int, stream: int) -> bytes | None:
        error = walk(problem, addresses, aligned, report)
        launches.extend(report.kernels.decode().split())
        return error

    with on_cpu_tensors(SimpleNamespace(weaver_cuda_schedule=walk, weaver_cuda_run=run)):
        yield launches
