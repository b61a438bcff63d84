"""The backend says why it cannot run."""

import sys

import pytest
import torch
import triton

from weaver_kernels.backends import triton as backend
from weaver_kernels.backends.interface import Need


@pytest.fixture(autouse=True)
def one_h100(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "H100")
    backend.unavailable.cache_clear()
    yield
    backend.unavailable.cache_clear()


def test_a_recent_gpu_is_served():
    assert backend.unavailable("cuda") is None
    assert backend.describe() == f"Triton {triton.__version__}, on H100"
    assert "CUDA tensors" in backend.unavailable("cpu")


@pytest.mark.parametrize(
    ("target", "name", "value", "reason"),
    [
        (torch.version, "cuda", None, "has no CUDA"),
        (torch.cuda, "is_available", lambda: False, "no CUDA device"),
        (torch.cuda, "get_device_capability", lambda index: (7, 5), "not sm_75"),
        (triton, "__version__", "3.5.1", "3.6 or newer, not 3.5.1"),
    ],
)
def test_reasons(monkeypatch, target, name, value, reason):
    monkeypatch.setattr(target, name, value)
    assert reason in backend.unavailable("cuda")


def test_missing_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert "cannot be imported" in backend.describe()


def test_the_interpreter_takes_cpu_tensors_but_not_bfloat16(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    need = Need("masked_attention", "softmax", False, 16, 16, torch.bfloat16, "cpu")
    assert backend.unavailable("cpu") is None
    assert "bfloat16" in backend.declines(need)
    assert backend.declines(need._replace(dtype=torch.float16)) is None
    assert backend.declines(need._replace(device_type="cuda")) is None
