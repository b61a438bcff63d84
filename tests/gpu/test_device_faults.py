"""The faults that only a real GPU can show."""

import gc
from dataclasses import replace

import pytest
import torch

from weaver.benchmarks.case import Case
from weaver.benchmarks.problem import Problem
from weaver_kernels import use_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CASES = [
    Case("kronecker_attention", 70, 2, heads=2),
    Case("kronecker_attention", 131, 1, steps=3, heads=2, mask="k2"),
    Case("tanimoto_scores", 70, 2, heads=2, width=19),
    Case("masked_attention", 131, 1, steps=2, heads=2, width=38, mask="k2"),
    Case("masked_attention", 70, 1, steps=2, heads=2, width=38, mask="40pct"),
    Case("attention_over_time", 40, 2, heads=2, width=19),
]
DELAY_CYCLES = 200_000_000  # about 0.1 s, far longer than the host takes to launch a pass
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
every_backend = pytest.mark.parametrize("backend", ["triton", "cuda"])


def served(case, backend, device="cuda"):
    problem = Problem(case, device)
    try:
        problem.ours(backend)()
    except RuntimeError as error:
        if "backend cannot run" not in str(error):
            raise
        pytest.skip(str(error))
    return problem


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(result, wanted, rtol=0, atol=0)


@torch.no_grad()
def overwrite(tensors, values):
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


@every_case
@every_backend
def test_both_passes_wait_their_turn_on_a_side_stream(case, backend):
    problem = served(case, backend)
    expected = problem.ours(backend)()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        problem.ours(backend)()  # a first allocation on the stream could wait for the device, and hide the fault
    torch.cuda.synchronize()
    inputs = list(problem.inputs.values())
    values = [x.detach().clone() for x in (*inputs, problem.d_out)]
    overwrite([*inputs, problem.d_out], [torch.full_like(x, torch.nan) for x in values])
    torch.cuda.synchronize()

    # A kernel on any other stream would run during the delay, and read NaN.
    with torch.cuda.stream(stream), use_backend(backend):
        torch.cuda._sleep(DELAY_CYCLES)
        overwrite(inputs, values[:-1])
        out = problem.op(*inputs, **problem.options)
        torch.cuda._sleep(DELAY_CYCLES)
        overwrite([problem.d_out], values[-1:])
        grads = torch.autograd.grad(out, inputs, problem.d_out)
    torch.cuda.synchronize()
    assert_same((out.detach(), *grads), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_case
@every_backend
def test_tensors_on_a_device_that_is_not_the_current_one(case, backend):
    with torch.cuda.device(0):
        served(case, backend, "cuda:0").ours(backend)()  # whatever is set up once per process belongs to device 0
        problem = served(case, backend, "cuda:1")
        assert {result.device for result in problem.ours(backend)()} == {torch.device("cuda:1")}
        assert all(deviation.ok for deviation in problem.deviations(backend))
        assert torch.cuda.current_device() == 0


@every_case
@every_backend
def test_a_captured_graph_replays_on_new_values(case, backend):
    problem = served(case, backend)
    run, stream, graph = problem.ours(backend), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run()
    with torch.cuda.graph(graph, stream=stream):
        results = run()
    tensors = [*problem.inputs.values(), problem.d_out]
    overwrite(tensors, [torch.randn_like(x) for x in tensors])
    graph.replay()
    assert_same(results, run())


@every_case
@every_backend
def test_tf32_only_while_torch_allows_it(case, backend):
    problem = served(case, backend)
    before = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("highest")
        assert all(deviation.ok for deviation in problem.deviations(backend))  # TF32 is far outside this tolerance
        exact = problem.ours(backend)()
        torch.set_float32_matmul_precision("high")
        for rounded, wanted in zip(problem.ours(backend)(), exact, strict=True):
            assert (rounded - wanted).norm() <= 8 * 2**-10 * wanted.norm()  # a few roundings to ten bits
        torch.set_float32_matmul_precision("highest")
        assert_same(problem.ours(backend)(), exact)
    finally:
        torch.set_float32_matmul_precision(before)


@every_case
def test_a_new_number_of_nodes_compiles_no_triton_kernel(case):
    triton = pytest.importorskip("triton")

    def compiled_after(sizes):
        for nodes in sizes:
            served(replace(case, nodes=nodes), "triton").ours("triton")()
        functions = [found for found in gc.get_objects() if issubclass(type(found), triton.JITFunction)]
        return sum(len(cache[0]) for function in functions for cache in function.device_caches.values())

    # Triton tells strides that are multiples of 16 from the others, so the first sizes have each such alignment.
    compiled = compiled_after([192, 193, 194, 196, 200])
    assert compiled > 0
    assert compiled_after([207, 208, 307, 325, 358]) == compiled
