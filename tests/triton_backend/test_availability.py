"""The backend says why it cannot run."""

import sys

import pytest
import torch
import triton

from tests.triton_backend.compiling import Case, call_of
from weaver_kernels.backends import triton as backend

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")


@pytest.fixture(autouse=True)
def an_h100_and_a_t4(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5) if device.index else (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")


def test_each_device_is_judged_by_itself():
    assert backend.unavailable(GPU) is None
    assert backend.describe() == f"Triton {triton.__version__}, on H100"
    assert "not sm_75" in backend.unavailable(torch.device("cuda", 1))
    assert "CUDA tensors" in backend.unavailable(CPU)


@pytest.mark.parametrize(
    ("target", "name", "value", "reason"),
    [
        (torch.version, "cuda", None, "has no CUDA"),
        (torch.cuda, "is_available", lambda: False, "no CUDA device"),
        (triton, "__version__", "3.5.1", "3.6 or newer, not 3.5.1"),
    ],
)
def test_reasons(monkeypatch, target, name, value, reason):
    monkeypatch.setattr(target, name, value)
    assert reason in backend.unavailable(GPU)


def test_missing_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "cannot be imported" in backend.describe()


def test_the_interpreter_takes_cpu_tensors_but_not_bfloat16(monkeypatch):
    assert backend.declines(call_of(Case("bfloat16", 16, 16))) is None
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert backend.unavailable(CPU) is None
    assert "only CPU tensors" in backend.unavailable(GPU)
    assert "bfloat16" in backend.declines(call_of(Case("bfloat16", 16, 16)))
    assert backend.declines(call_of(Case("float16", 16, 16))) is None


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Case("bfloat16", 256, 4097, steps=2016), None),
        (Case("bfloat16", 16, 16, pairs="edges", nodes=50_000_000), None),
        (Case("bfloat16", 16, 16, nodes=12, batch=10_000_000), None),
        (Case("bfloat16", 257, 16), "up to 256 wide, not 257"),
        (Case("bfloat16", 2048, 0), "up to 256 wide, not 2048"),
        (Case("bfloat16", 1, 1, nodes=2**30 + 1, batch=1, heads=1), "up to 1073741824"),
        (Case("bfloat16", 1, 1, nodes=2, batch=2**30), "up to 1073741824"),
        (Case("bfloat16", 1, 4096, steps=33, nodes=2**19, batch=1, heads=1), "up to 1073741824"),
    ],
    ids=str,
)
def test_limits(case, reason):
    found = backend.declines(call_of(case))
    assert found is None if reason is None else reason in found
