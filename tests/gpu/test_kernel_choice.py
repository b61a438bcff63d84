"""Which kernels a call compiles and launches, as the GPU's own tools see them."""

from dataclasses import replace

import pytest
import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from tests.gpu.cases import CASES, assert_same, each_of, every_backend, needs_gpu, served
from weaver.benchmarks.case import Case

pytestmark = needs_gpu


@each_of([Case("kronecker_attention", 207, 2, dtype="bfloat16", mask=mask) for mask in (None, "k2")])
@every_backend
def test_kronecker_tanimoto_is_at_most_six_kernels_and_none_of_torchs(case, backend):
    run = served(case, backend).ours(backend)
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        run()
        torch.cuda.synchronize()
    kernels = [event.name for event in profiler.events() if event.device_type == DeviceType.CUDA]
    if not kernels:
        pytest.skip("this machine does not let the profiler see kernels")
    assert len(kernels) <= 6, kernels
    assert [name for name in kernels if "at::" in name or name.startswith("Mem")] == []


@each_of(CASES)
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


@each_of(CASES)
def test_a_new_number_of_nodes_compiles_no_triton_kernel(case, monkeypatch):
    knobs = pytest.importorskip("triton").knobs
    compiled = []
    monkeypatch.setattr(knobs.compilation, "listener", lambda **details: compiled.append(details["src"].name))

    def compiled_for(sizes):
        compiled.clear()
        for nodes in sizes:  # at a width that no other test has compiled
            served(replace(case, nodes=nodes, width=case.width + 8), "triton")
        return compiled

    # Triton tells strides that are multiples of 16 from the others, so the first sizes have each such alignment.
    assert compiled_for([192, 193, 194, 196, 200])
    assert compiled_for([207, 208, 307, 325, 358]) == []
