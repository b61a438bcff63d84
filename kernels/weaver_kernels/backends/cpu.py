"""The `cpu` backend: the C++ kernels of csrc/cpu."""

import ctypes
import functools
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch

from weaver_kernels.backends import native
from weaver_kernels.backends.interface import Call, Passes, Tensors

LEVELS = ("baseline", "avx2", "avx512", "avx512_bf16")  # numbered in this order in csrc/cpu/entry.cpp
LEVEL_VARIABLE = "WEAVER_CPU_LEVEL"


class Library(NamedTuple):
    run: Callable[[bytes, bytes, int, int], int]  # (problem, addresses, level, threads) -> 0, or 1 when out of memory
    level: int
    threaded: bool  # built with OpenMP


@functools.cache
def library() -> Library | str:
    """The loaded library, or the reason why it cannot run."""
    loaded = native.load_library("cpu")
    if isinstance(loaded, str):
        return loaded
    supported = LEVELS[: loaded.weaver_cpu_best_level() + 1]
    level = os.environ.get(LEVEL_VARIABLE) or supported[-1]
    if level not in supported:
        return f"{LEVEL_VARIABLE} is {level!r}, but this processor runs only {', '.join(supported)}"
    loaded.weaver_cpu_run.argtypes = ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_int
    return Library(loaded.weaver_cpu_run, LEVELS.index(level), bool(loaded.weaver_cpu_has_openmp()))


def describe() -> str:
    """The instruction level and threads in use."""
    loaded = library()
    if isinstance(loaded, str):
        return loaded
    threads = torch.get_num_threads() if loaded.threaded else "1, as it was built without OpenMP"
    return f"{LEVELS[loaded.level]}; threads: {threads}"


def unavailable(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it takes CPU tensors, not {device.type} ones"
    loaded = library()
    return loaded if isinstance(loaded, str) else None


def declines(call: Call) -> str | None:
    return None


def configure(call: Call) -> None:
    """One library serves every call."""


def plan(call: Call, configuration: None) -> Passes:
    loaded = library()
    assert isinstance(loaded, Library)
    if not loaded.threaded and torch.get_num_threads() > 1:
        _warn_of_one_thread()
    run, level, _ = loaded

    def pass_of(problem: bytes) -> Callable[[Tensors], None]:
        def run_pass(tensors: Tensors) -> None:
            if run(problem, native.addresses(tensors), level, torch.get_num_threads()):
                raise MemoryError("the CPU kernels could not allocate their scratch memory")

        return run_pass

    return Passes(pass_of(native.problem(call, backward=False)), pass_of(native.problem(call, backward=True)))


@functools.cache
def _warn_of_one_thread() -> None:
    warnings.warn(
        f"weaver's CPU kernels run on 1 thread where torch has {torch.get_num_threads()}, as they were built without "
        "GNU OpenMP. Install the package again with g++ as the compiler to use them all.",
        RuntimeWarning,
        stacklevel=1,
    )
