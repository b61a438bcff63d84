"""One suite for every backend: `pytest tests/contract --backends torch,cpu,triton,cuda [--device cuda]`.

On the CPU, Triton needs TRITON_INTERPRET=1 in the environment from the start.
"""

import contextlib

import pytest
import torch

from tests.contract.harness import Harness
from weaver_kernels.backends import cpu
from weaver_kernels.plan import forget_plans


def pytest_generate_tests(metafunc):
    if "harness" in metafunc.fixturenames:
        names = []
        for name in metafunc.config.getoption("--backends").split(","):
            names += [f"cpu-{level}" for level in cpu.LEVELS] if name == "cpu" else [name]
        metafunc.parametrize("harness", names, indirect=True)


@contextlib.contextmanager
def cpu_level(level):
    best = cpu.library()
    assert not isinstance(best, str), best
    if cpu.LEVELS.index(level) > best.level:
        pytest.skip(f"this processor lacks {level}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cpu.LEVEL_VARIABLE, level)
        cpu.library.cache_clear()
        yield
    cpu.library.cache_clear()


@contextlib.contextmanager
def nan_filled_allocations():
    """Deterministic mode fills `torch.empty` with NaN, which shows up any element that a kernel fails to write."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.fixture
def harness(request):
    backend, _, level = request.param.partition("-")
    device = request.config.getoption("--device")
    with contextlib.ExitStack() as stack:
        forget_plans()
        stack.callback(forget_plans)
        stack.enter_context(nan_filled_allocations())
        if level:
            stack.enter_context(cpu_level(level))
        if backend == "triton" and device == "cpu":
            from tests.triton_backend.interpreter import gpu_like_interpreter

            stack.enter_context(gpu_like_interpreter())
        if backend == "cuda" and device == "cpu":
            from tests.cuda_backend.emulation import emulated_cuda

            stack.enter_context(emulated_cuda())
        yield Harness(backend, device)
