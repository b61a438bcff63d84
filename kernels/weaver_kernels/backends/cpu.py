"""The `cpu` backend: the C++ kernels of csrc/cpu."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from weaver_kernels.backends import native
from weaver_kernels.backends.interface import Attention, Gradients, Need, Outputs, Scores

LEVELS = ("baseline", "avx2", "avx512", "avx512_bf16")  # numbered in this order in csrc/cpu/entry.cpp
LEVEL_VARIABLE = "WEAVER_CPU_LEVEL"


class Library(NamedTuple):
    run: Callable[[bytes, int, int], int]  # (problem, level, threads) -> 0, or 1 when out of memory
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
    loaded.weaver_cpu_run.argtypes = ctypes.c_char_p, ctypes.c_int, ctypes.c_int
    return Library(loaded.weaver_cpu_run, LEVELS.index(level), bool(loaded.weaver_cpu_has_openmp()))


def describe() -> str:
    """The instruction level and threads in use."""
    loaded = library()
    if isinstance(loaded, str):
        return loaded
    threads = torch.get_num_threads() if loaded.threaded else "1, as it was built without OpenMP"
    return f"{LEVELS[loaded.level]}; threads: {threads}"


def unavailable(device_type: str) -> str | None:
    if device_type != "cpu":
        return f"it takes CPU tensors, not {device_type} ones"
    loaded = library()
    return loaded if isinstance(loaded, str) else None


def declines(need: Need) -> str | None:
    return None


def attention_forward(call: Attention, outputs: Outputs) -> None:
    _run(native.attention_problem(call, outputs))


def attention_backward(call: Attention, outputs: Outputs, d_out: Tensor, grads: Gradients) -> None:
    _run(native.attention_problem(call, outputs, d_out, grads))


def scores_forward(call: Scores, out: Tensor) -> None:
    _run(native.scores_problem(call, out))


def scores_backward(call: Scores, d_out: Tensor, d_q: Tensor, d_k: Tensor) -> None:
    _run(native.scores_problem(call, d_out, (d_q, d_k)))


def _run(problem: bytes) -> None:
    loaded = library()
    assert isinstance(loaded, Library)
    if loaded.run(problem, loaded.level, torch.get_num_threads()):
        raise MemoryError("the CPU kernels could not allocate their scratch memory")
