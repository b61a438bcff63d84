"""What a call costs before the GPU gets to work: Python's time and the launches, forward and backward, eagerly.

It needs no GPU. The backends take CPU tensors, do all their work on the host, and count each launch in place of it.
"""

import fnmatch
import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.jobs import kronecker, masked, over_time, scores
from bench.targets import Target
from weaver.benchmarks import timing
from weaver.benchmarks.case import Case
from weaver.benchmarks.problem import Problem, passes
from weaver.machine import keep_allocator_warm
from weaver_kernels import use_backend

COUNTERS = {"triton": "weaver_kernels.backends.triton.drivers", "cuda": "weaver_kernels.backends.cuda_offline"}
MOST_EMPTY_FUNCTIONS, MOST_LAUNCHES = 4, 6
CASES = [  # torch's own kernels do run, so the cases that have any are small
    kronecker(207, 2, dtype="bfloat16"),
    kronecker(207, 2),
    kronecker(207, 2, dtype="bfloat16", score="softmax"),
    kronecker(207, 2, dtype="bfloat16", score="cosine"),
    kronecker(207, 2, dtype="bfloat16", mask="k12"),
    kronecker(50, 2, dtype="bfloat16", mask="k4", bias=True, present=True, causal=True),
    scores(207, 2, dtype="bfloat16"),
    masked(883, 1, "k10", dtype="bfloat16"),
    masked(883, 1, "k10", bias=True),
    masked(100, 1, "k4", dtype="bfloat16", bias=True),
    masked(170, 2, "40pct", dtype="bfloat16"),
    masked(170, 2, "40pct"),
    over_time(170, 2, dtype="bfloat16"),
    over_time(170, 2, dtype="bfloat16", causal=True, dropout=0.1),
]


class Empty(torch.autograd.Function):
    """It only allocates its output and the gradients, as any operator must."""

    @staticmethod
    def forward(ctx: Any, like: Tensor, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return torch.empty_like(like)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.empty_like, ctx.saved_tensors)


def report_host(patterns: Sequence[str], seconds: float) -> None:
    """`patterns` choose backends or cases."""
    keep_allocator_warm()
    print(f"{'':<72}{'µs':>6}{'empty':>7}{'ratio':>7}{'launches':>10}  torch's kernels")
    for backend, module in COUNTERS.items():
        for case in CASES:
            if not patterns or any(p == backend or fnmatch.fnmatchcase(case.name, p) for p in patterns):
                try:
                    with importlib.import_module(module).counting() as launches, use_backend(backend):
                        figures = _figures(case, launches, seconds / 5)
                except RuntimeError as error:  # it declines the call, or its library is not built
                    figures = str(error)
                print(f"{backend:<8}{case.name:<64}{figures}", flush=True)


def _figures(case: Case, launches: list[str], seconds: float) -> str:
    problem = Problem(case)
    leaves = list(problem.inputs.values())
    calls = {
        "ours": problem.passes(problem.function()),
        "empty": passes(lambda: Empty.apply(problem.d_out, *leaves), leaves, problem.d_out),
    }
    calls["ours"]()  # which plans the call
    launches.clear()
    events = timing.profiled(calls["ours"]).function_events
    count, others = len(launches), _torch_kernels(events)
    ours, empty = timing.race(calls, {name: name for name in calls}, problem.device, seconds).values()
    aims = [Target("the time in empty functions", MOST_EMPTY_FUNCTIONS, ours.ms / empty.ms, at_most=True)]
    if case.op == "kronecker_attention" and case.score == "tanimoto" and not case.additions:
        aims += [Target("the launches", MOST_LAUNCHES, count, True), Target("torch's kernels", 0, len(others), True)]
    line = f"{1e3 * ours.ms:>6.0f}{1e3 * empty.ms:>7.0f}{aims[0].measured:>7.1f}{count:>10}  {' '.join(others)}"
    return "\n    ".join([line, *(str(aim) for aim in aims if not aim.met)])


def _torch_kernels(events: Sequence[Any]) -> list[str]:
    """The outermost of torch's operators that do more than allocate or view."""

    def computes(event: Any) -> bool:
        packet = getattr(torch.ops.aten, name := event.name.removeprefix("aten::"))
        views = any(getattr(packet, overload).is_view for overload in packet.overloads())
        return any(map(computes, event.cpu_children)) or not (views or "empty" in name)

    operators = [event for event in events if event.name.startswith("aten::")]
    return [
        event.name.removeprefix("aten::")
        for event in operators
        if event.cpu_parent not in operators and computes(event)
    ]
