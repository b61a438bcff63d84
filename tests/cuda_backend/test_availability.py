"""What the backend covers, and what it says when it cannot run."""

from unittest.mock import Mock

import pytest
import torch

from weaver_kernels import SCORES
from weaver_kernels.backends import cuda, native
from weaver_kernels.backends.interface import Need

CALLS = [("tanimoto_scores", "tanimoto", False)]
CALLS += [("masked_attention", "softmax", masked) for masked in (False, True)]
CALLS += [("kronecker_attention", score, masked) for score in SCORES for masked in (False, True)]


@pytest.mark.parametrize(("op", "score", "masked"), CALLS)
def test_exactly_what_is_covered(op, score, masked):
    covered = masked or op != "kronecker_attention" or score == "tanimoto"
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for depth, width, fits in [(1, 1, True), (19, 43, True), (64, 64, True), (65, 8, False), (8, 65, False)]:
            reason = cuda.declines(Need(op, score, masked, depth, width, dtype, "cuda"))
            assert reason is None if covered and fits else "covers" in reason


@pytest.fixture
def library(monkeypatch):
    """A library that starts, on a machine with one suitable card."""
    loaded = Mock(**{"weaver_cuda_try_device.return_value": None, "weaver_cuda_runtime_version.return_value": 12080})
    monkeypatch.setattr(native, "load_library", lambda name: loaded)
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    answers = {"is_available": True, "device_count": 1, "current_device": 0}
    for name, answer in (answers | {"get_device_capability": (8, 0), "get_device_name": "Card"}).items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    cuda.library.cache_clear()
    yield loaded
    cuda.library.cache_clear()


def test_a_working_runtime_is_tried_once(library):
    assert cuda.unavailable("cuda") is None
    assert cuda.describe() == "CUDA 12.8, Card"
    library.weaver_cuda_try_device.assert_called_once_with(0)


def test_cpu_tensors(library):
    assert cuda.unavailable("cpu") == "it takes CUDA tensors, not cpu ones"


def test_no_library_and_a_cpu_only_torch_are_both_named(library, monkeypatch):
    monkeypatch.setattr(native, "load_library", lambda name: "its library was not built")
    monkeypatch.setattr(torch.version, "cuda", None)
    expected = f"its library was not built, and torch {torch.__version__} was built without CUDA"
    assert cuda.unavailable("cuda") == cuda.describe() == expected


def test_no_gpu(library):
    torch.cuda.is_available.return_value = False
    assert cuda.unavailable("cuda") == "torch finds no GPU with a driver for CUDA 12.6"
    library.weaver_cuda_try_device.assert_not_called()


def test_an_old_card(library):
    torch.cuda.get_device_capability.return_value = (7, 5)
    assert cuda.unavailable("cuda") == "it needs compute capability 8.0, but Card has 7.5"


def test_an_old_driver(library):
    library.weaver_cuda_try_device.return_value = b"driver too old"
    assert cuda.unavailable("cuda") == "its library, built with CUDA 12.8, does not start here (driver too old)"
