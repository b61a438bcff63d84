"""Timing several contenders in turn, so that a drifting machine treats them alike."""

import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from weaver.benchmarks.result import Timing

Call = Callable[[], object]

_SAMPLE_SECONDS = 0.004  # a shorter call is repeated within one sample
_MOST_ROUNDS = 50
# A contender stops once it has run this long, and its best sample is this many times the best of its side.
_FAIR_CHANCE_SECONDS, _HOPELESS = 0.3, 1.5


def seconds_per_call(call: Call, device: torch.device, calls: int = 1) -> float:
    _wait_for(device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    _wait_for(device)
    return (time.perf_counter() - start) / calls


def race(
    calls: Mapping[str, Call], sides: Mapping[str, Hashable], device: torch.device, seconds: float, fewest: int = 3
) -> dict[str, Timing]:
    """Each warmed-up call's time, from about `seconds` in all and at least the `fewest` samples.

    Of each side, only the best matters; so the time goes to those that could be it.
    """
    gc.collect()
    deadline = time.perf_counter() + seconds
    first = {name: _first_time(call, device) for name, call in calls.items()}
    repeats = {name: max(int(_SAMPLE_SECONDS / taken), 1) for name, taken in first.items()}
    samples = {name: [taken] if repeats[name] == 1 else [] for name, taken in first.items()}
    running = list(calls)
    for done in range(1, _MOST_ROUNDS):
        best = {side: min(min(samples[n] or [first[n]]) for n in calls if sides[n] == side) for side in sides.values()}
        tried = [name for name in running if sum(samples[name]) * repeats[name] > _FAIR_CHANCE_SECONDS]
        running = [n for n in running if n not in tried or min(samples[n]) < _HOPELESS * best[sides[n]]]
        if time.perf_counter() > deadline and all(len(samples[name]) >= fewest for name in running):
            break
        for name in running if done % 2 else reversed(running):
            if repeats[name] > 1:
                calls[name]()  # as in `_first_time`
            samples[name].append(seconds_per_call(calls[name], device, repeats[name]))
    return {name: _summary(taken) for name, taken in samples.items()}


def captured(call: Call) -> Call:
    """The call as a CUDA graph, whose replay has no Python or launch overhead."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def can_capture(call: Call) -> bool:
    """A call that waits for the GPU cannot be captured, and the attempt would spoil later ones."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return True


def peak_megabytes(call: Call, device: torch.device) -> float:
    """The most memory that the tensors made by one call hold at once, results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    events = profiled(call).kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return max(itertools.accumulate((change for _, change in changes), initial=0)) / 1e6


def profiled(call: Call) -> Any:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or every start and stop is announced
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    return profile


def _first_time(call: Call, device: torch.device) -> float:
    """After another contender, a short call finds its code out of the caches and takes several times as long."""
    taken = seconds_per_call(call, device)
    return seconds_per_call(call, device) if taken < _SAMPLE_SECONDS else taken


def _summary(samples: list[float]) -> Timing:
    median = statistics.median(samples)
    spread = statistics.median(abs(sample - median) for sample in samples) / median
    return Timing(1e3 * median, spread, len(samples))


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
