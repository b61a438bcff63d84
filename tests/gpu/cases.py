"""One small call for each family of kernels, and what the tests that need a GPU share."""

from contextlib import contextmanager

import pytest
import torch

from weaver.benchmarks.case import Case
from weaver.benchmarks.problem import Problem
from weaver_kernels import RefusedError

CASES = [
    Case("kronecker_attention", 70, 2, heads=2),
    Case("kronecker_attention", 131, 1, steps=3, heads=2, mask="k2"),
    Case("tanimoto_scores", 70, 2, heads=2, width=19),
    Case("masked_attention", 131, 1, steps=2, heads=2, width=38, mask="k2"),
    Case("masked_attention", 70, 1, steps=2, heads=2, width=38, mask="40pct"),
    Case("attention_over_time", 40, 2, heads=2, width=19),
]
ADDITIONS = [
    Case("kronecker_attention", 70, 2, heads=2, bias=True, present=True, causal=True),
    Case("masked_attention", 131, 2, steps=2, heads=2, mask="k2", bias=True, present=True),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_backend = pytest.mark.parametrize("backend", ["triton", "cuda"])


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def served(case, backend, device="cuda"):
    """The problem, after a first run on that backend."""
    problem = Problem(case, device)
    try:
        problem.ours(backend)()
    except RefusedError as refusal:
        pytest.skip(str(refusal))
    return problem


def assert_same(results, expected):
    torch.testing.assert_close(list(results), list(expected), rtol=0, atol=0)


def assert_near(results, expected):
    """For float32 results of two backends, each within a hundred roundings of the truth."""
    for result, wanted in zip(results, expected, strict=True):
        assert (result - wanted).norm() <= 200 * 2**-24 * wanted.norm()


@torch.no_grad()
def overwrite(tensors, values):
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


def draw_new_values(problem):
    tensors = [*problem.inputs.values(), problem.d_out]
    overwrite(tensors, [torch.randn_like(x) for x in tensors])


@contextmanager
def on_a_side_stream():
    """It follows all earlier work, and all later work follows it."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        yield stream
    torch.cuda.synchronize()


def captured(run, warm_up):
    """The graph of `run`, and the results that each replay overwrites."""
    with on_a_side_stream() as stream:
        warm_up()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = run()
    return graph, results
