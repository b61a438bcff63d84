"""What a case's bare ingredients take on the best library kernels, timed beside Weaver. They explain a missed target.

- "traffic" streams once through each tensor that a pass has to read or write, and computes nothing.
- "products" does only the case's products, at their own shapes, on operands that are packed and already in cache.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from bench.jobs import Job, Options, Row
from bench.real_masks import problem_for
from weaver.benchmarks import machine, timing
from weaver.benchmarks.problem import Problem
from weaver.machine import keep_allocator_warm
from weaver_kernels import SpatialMask

Call = Callable[[], object]
SLICES_AT_ONCE = (2, 8, 32, 512)  # few stay in cache, and many spread a call's overhead; the fastest counts
MOST_ELEMENTS = 1 << 24
LARGEST_DENSE = 883  # nodes. Beyond, the products are large ones, and the machine's GEMM rate is their limit.


def measure(job: Job, options: Options) -> Row:
    if options.warm:
        return {}
    keep_allocator_warm()
    problem = problem_for(job.case, options.device)
    calls: dict[str, Call] = {"weaver": problem.ours(), "traffic": _traffic(problem)}
    if parts := [_fastest(candidates, problem.device) for candidates in _products(problem)]:
        calls["products"] = lambda: [part() for part in parts]
    times = timing.race(calls, {name: name for name in calls}, problem.device, options.seconds)
    return {"limits": times, "machine": machine.describe(problem.device)}


def _traffic(problem: Problem) -> Call:
    def words(x: Tensor) -> Tensor:
        return torch.randn(x.nbytes // 4, device=x.device)

    inputs, gradients = ([words(x) for x in problem.inputs.values()] for _ in range(2))
    out, d_out = words(problem.d_out), words(problem.d_out)

    def run() -> None:
        for read, written in ((inputs, [out]), ([*inputs, d_out], gradients)):
            for x in read:
                x.sum()
            for x in written:
                x.fill_(1)

    return run


def _products(problem: Problem) -> Iterator[Iterator[Call]]:
    """For each kind of product in the two passes, several ways to do all of that kind."""
    case = problem.case
    nodes, steps, width, heads = case.nodes, case.steps, case.width, case.batch * case.heads
    if problem.mask is not None:  # seven passes over the edges, each reading one row per edge
        yield _bags(problem.mask, width, 7 * steps * heads)
    elif case.op == "attention_over_time":
        yield _matrix_products((steps, width, steps), 3 * nodes * heads, problem)
        yield _matrix_products((steps, steps, width), 4 * nodes * heads, problem)
    elif nodes <= LARGEST_DENSE:
        for shape, count in (
            ((nodes, width, nodes), 2),
            ((nodes, nodes, width), 2),
            ((nodes, nodes, steps * width), 2),
            ((nodes, steps * width, nodes), 1),
            ((steps, steps, nodes * width), 2),
            ((steps, nodes * width, steps), 1),
        ):
            yield _matrix_products(shape, count * heads, problem)


def _matrix_products(shape: tuple[int, int, int], count: int, problem: Problem) -> Iterator[Call]:
    rows, terms, columns = shape
    libraries: list[Callable[[], contextlib.AbstractContextManager[None]]] = [contextlib.nullcontext]
    libraries += [machine.onednn_matmul] * machine.can_switch_to_onednn(problem.dtype, problem.device)
    for size, library in itertools.product(_sizes(count, max(rows, columns) * max(terms, columns)), libraries):
        a, b, out = (
            torch.randn(size, *sides, device=problem.device).to(problem.dtype)
            for sides in ((rows, terms), (terms, columns), (rows, columns))
        )
        yield functools.partial(_repeat, functools.partial(torch.bmm, a, b, out=out), count // size, library)


def _bags(mask: SpatialMask, width: int, count: int) -> Iterator[Call]:
    edges, table = mask.edges(), torch.randn(mask.num_nodes, width, device=mask.device)
    for size in _sizes(count, table.numel()):
        keys, lengths = edges.keys.repeat(size), edges.row_offsets.diff().repeat(size)
        starts, weights = (lengths.cumsum(0) - lengths).int(), torch.rand(len(keys), device=mask.device)
        bag = functools.partial(F.embedding_bag, keys, table, starts, mode="sum", per_sample_weights=weights)
        yield functools.partial(_repeat, bag, count // size, contextlib.nullcontext)


def _sizes(count: int, elements: int) -> set[int]:
    """Divisors of `count`, near each of `SLICES_AT_ONCE`."""
    most = max(MOST_ELEMENTS // elements, 2)
    return {max(size for size in range(1, min(wanted, most) + 1) if count % size == 0) for wanted in SLICES_AT_ONCE}


def _repeat(call: Call, times: int, library: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    with library():
        for _ in range(times):
            call()


def _fastest(candidates: Iterator[Call], device: torch.device) -> Call:
    return min(candidates, key=lambda call: min(timing.seconds_per_call(call, device) for _ in range(3)))
