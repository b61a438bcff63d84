"""The launch path that a GPU takes, down to the driver."""

import ctypes
import re

import pytest
import torch
import triton
from triton.backends.nvidia import driver as nvidia

from tests.contract.harness import Harness
from tests.triton_backend.auto import triton_first
from tests.triton_backend.stub_driver import STREAM, GpuForCpuTensors, OnLaunch, stub_driver
from weaver import kronecker_attention, masked_attention, tanimoto_scores, use_backend
from weaver_kernels.backends.triton import drivers, launch

harness = Harness("auto", "cpu")
PARAMETER_TYPES = {"64": ctypes.c_int64, "u32": ctypes.c_int32, "f32": ctypes.c_float}


@pytest.fixture(scope="module", autouse=True)
def libcuda(tmp_path_factory):
    with stub_driver(tmp_path_factory.mktemp("libcuda")) as library:
        yield library


@pytest.fixture(autouse=True)
def nothing_loaded():
    with drivers.substituted(GpuForCpuTensors()):
        yield


def check_one_warning(reason):
    with triton_first(), pytest.warns(RuntimeWarning, match=reason) as caught:
        for n in (40, 41):
            harness.check(kronecker_attention, harness.kronecker_inputs(n=n))
    assert len(caught) == 1


def test_no_c_compiler_gives_the_right_result_and_one_warning(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    for built in ("_active", "_default"):
        monkeypatch.setattr(triton.runtime.driver, built, None)
    monkeypatch.delattr(nvidia.CudaUtils, "instance", raising=False)
    check_one_warning("C compiler")


def test_too_little_shared_memory_gives_the_right_result_and_one_warning(monkeypatch):
    monkeypatch.setattr(triton.compiler.compiler, "max_shared_mem", lambda device: 1024)
    check_one_warning("shared memory")


def test_kernels_that_write_nothing_give_the_right_result_and_one_warning():
    check_one_warning("differ")


def numbers_in(arguments):
    for x in arguments:
        if isinstance(x, tuple):
            yield from numbers_in(x)
        elif isinstance(x, int | float):
            yield x


def kronecker_call():
    return kronecker_attention, harness.kronecker_inputs(b=2, p=12, n=40, dtype=torch.bfloat16), {}


def masked_call():
    mask = harness.mask(40, 0.1)
    inputs = harness.attention_inputs(n=40, dtype=torch.float16) | {"bias": harness.bias((), 2, mask, 40, 40)}
    return masked_attention, inputs, {"mask": mask, "present": harness.present(2, 40), "dropout": 0.1, "causal": True}


def scores_call():
    return tanimoto_scores, {"q": harness.randn(40, 8)}, {"k": harness.randn(50, 8)}


@pytest.mark.parametrize("make", [kronecker_call, masked_call, scores_call])
def test_the_driver_gets_each_argument_where_the_kernel_reads_it(libcuda, monkeypatch, make):
    pending, checked, addresses, describe = [], [], set(), launch.Kernel.of

    def note(scheduled, pointers):
        kernel = describe(scheduled, pointers)
        pending.append((scheduled, len(pointers), kernel.compile(90)))
        return kernel

    @OnLaunch
    def on_launch(name, config, parameters):
        scheduled, pointers, compiled = pending.pop(0)
        declared = re.findall(r"\.param \.(?:\w(?=64))?(\w+) ", compiled.asm["ptx"].split(".entry")[1].split(")")[0])
        *given, _, _ = (PARAMETER_TYPES[kind].from_address(parameters[i]).value for i, kind in enumerate(declared))
        addresses.update(given[:pointers])
        found = (
            name.decode(),
            [*config[0].grid],
            config[0].block[0],
            config[0].shared,
            config[0].stream,
            given[pointers:],
        )
        grid, numbers = [scheduled.programs, 1, 1], pytest.approx([*numbers_in(scheduled.arguments)])
        checked.append((found, (compiled.name, grid, 32 * scheduled.warps, compiled.metadata.shared, STREAM, numbers)))

    monkeypatch.setattr(launch.Kernel, "of", note)
    monkeypatch.setattr(
        ctypes.c_void_p.in_dll(libcuda, "on_launch"), "value", ctypes.cast(on_launch, ctypes.c_void_p).value
    )
    op, inputs, options = make()
    leaves = {name: x.requires_grad_() for name, x in inputs.items()}
    with use_backend("triton"):
        out = op(**leaves, **options)
    d_out = torch.ones_like(out)
    gradients = torch.autograd.grad(out, list(leaves.values()), d_out)

    assert len(checked) >= 2 and not pending
    for found, expected in checked:
        assert found == expected
    assert {x.data_ptr() for x in (*leaves.values(), out, d_out, *gradients)} <= addresses
