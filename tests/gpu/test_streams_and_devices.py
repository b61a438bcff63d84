"""Kernels must run on their tensors' device, and on the stream that is current there."""

import pytest
import torch

from tests.gpu.cases import (
    ADDITIONS,
    CASES,
    assert_same,
    each_of,
    every_backend,
    needs_gpu,
    on_a_side_stream,
    overwrite,
    served,
)
from weaver_kernels import use_backend

pytestmark = needs_gpu
DELAY_CYCLES = 200_000_000  # about 0.1 s, far longer than the host takes to launch a pass


@each_of(CASES + ADDITIONS)
@every_backend
def test_both_passes_wait_their_turn_on_a_side_stream(case, backend):
    problem = served(case, backend)  # so its plan was made on the default stream
    expected = problem.ours(backend)()
    with on_a_side_stream() as stream:
        problem.ours(backend)()  # a first allocation on the stream could wait for the device, and hide the fault
    inputs = list(problem.inputs.values())
    values = [x.detach().clone() for x in (*inputs, problem.d_out)]
    overwrite([*inputs, problem.d_out], [torch.full_like(x, torch.nan) for x in values])
    torch.cuda.synchronize()

    # A kernel on any other stream would run during the delay, and read NaN.
    with torch.cuda.stream(stream), use_backend(backend):
        torch.cuda._sleep(DELAY_CYCLES)
        overwrite(inputs, values[:-1])
        out = problem.op(**problem.inputs, **problem.options)
        torch.cuda._sleep(DELAY_CYCLES)
        overwrite([problem.d_out], values[-1:])
        grads = torch.autograd.grad(out, inputs, problem.d_out)
    torch.cuda.synchronize()
    assert_same((out.detach(), *grads), expected)


@each_of(CASES)
@every_backend
def test_two_streams_that_share_a_plan_share_no_scratch_memory(case, backend):
    problems = [served(case, backend) for _ in range(2)]
    for x in problems[1].inputs.values():
        overwrite([x], [torch.randn_like(x)])
    expected = [problem.ours(backend)() for problem in problems]
    streams, gate, results = [torch.cuda.Stream() for _ in problems], torch.cuda.Event(), []
    for _ in range(2):  # the first round allocates, which could keep the streams apart
        torch.cuda.synchronize()
        results.clear()
        torch.cuda._sleep(DELAY_CYCLES)
        gate.record()  # both streams are filled before either starts
        for problem, stream in zip(problems, streams, strict=True):
            with torch.cuda.stream(stream):
                gate.wait()
                results.append([problem.ours(backend)() for _ in range(10)])
    torch.cuda.synchronize()
    for runs, wanted in zip(results, expected, strict=True):
        for run in runs:
            assert_same(run, wanted)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_of(CASES + ADDITIONS)
@pytest.mark.parametrize("backend", ["triton", "cuda", "auto"])
@pytest.mark.filterwarnings("error:weaver")  # under `auto`, a trial on the wrong device would fail and warn
def test_tensors_on_a_device_that_is_not_the_current_one(case, backend):
    with torch.cuda.device(0):
        served(case, backend, "cuda:0")  # whatever is set up once per process belongs to device 0
        problem = served(case, backend, "cuda:1")
        assert {result.device for result in problem.ours(backend)()} == {torch.device("cuda:1")}
        assert all(deviation.ok for deviation in problem.deviations(backend))
        assert torch.cuda.current_device() == 0
