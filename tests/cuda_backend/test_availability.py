"""What the backend covers, and what it says when it cannot run."""

from unittest.mock import MagicMock, Mock

import pytest
import torch

from tests.contract.harness import every_dtype
from tests.cuda_backend.calls import described
from weaver_kernels import SCORES
from weaver_kernels.backends import cuda, native

KRONECKER, ATTENTION, PAIRS = "kronecker_attention", "masked_attention", "tanimoto_scores"
FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")


@every_dtype
@pytest.mark.parametrize("score", SCORES)
def test_kronecker_attention_without_a_mask_needs_tanimoto_scores(emulator, score, dtype):
    assert cuda.declines(described(KRONECKER, score=score, dtype=dtype, edges=0, causal=True)) is None
    expected = None if score == "tanimoto" else f"without a mask it covers Tanimoto scores, not {score}"
    assert cuda.declines(described(KRONECKER, score=score, dtype=dtype, causal=True)) == expected


@pytest.mark.parametrize(
    ("op", "edges", "size", "most"),
    [
        (KRONECKER, None, "d", 64),
        (PAIRS, None, "d", 64),
        (KRONECKER, 30, "d", 256),
        (ATTENTION, 30, "d", 256),
        (ATTENTION, None, "d", 256),
        (KRONECKER, None, "dt", 32_768),
        (KRONECKER, None, "dv", 32_768),
        (ATTENTION, 30, "dv", 32_768),
        (KRONECKER, 30, "p", 32_768),
        (PAIRS, None, "m", 10**9),
        (ATTENTION, 30, "n", 10**9),
    ],
)
def test_each_limit_is_named_from_one_past_it(emulator, op, edges, size, most):
    assert cuda.declines(described(op, edges=edges, **{size: most})) is None
    assert f" {most:,}" in cuda.declines(described(op, edges=edges, **{size: most + 1}))


def test_a_grid_past_its_limit_is_declined(emulator):
    assert "2,147,483,647 blocks" in cuda.declines(described(ATTENTION, b=2**20, s=2**20))


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ({"bias": True}, "bias"),
        ({"present": True}, "present"),
        ({"causal": True}, "causal"),
        ({"weights": True, "dropout": 0.1}, "dropout or return_weights"),
    ],
)
def test_an_option_without_a_kernel_is_named(option, name):
    assert cuda.declines(described(ATTENTION, **option)) == f"it covers masked_attention without {name}"


@pytest.fixture
def library(monkeypatch):
    """A library that starts, on a machine with suitable cards, of which the first is current."""
    loaded = Mock(**{"weaver_cuda_try_device.return_value": None, "weaver_cuda_runtime_version.return_value": 12080})
    monkeypatch.setattr(native, "load_library", lambda name: loaded)
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    answers = {"is_available": True, "current_device": 0, "get_device_capability": (8, 0), "get_device_name": "Card"}
    for name, answer in (answers | {"device": MagicMock()}).items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    cuda.library.cache_clear(), cuda._unfit.cache_clear()
    yield loaded
    cuda.library.cache_clear(), cuda._unfit.cache_clear()


def test_each_device_is_tried_once(library):
    assert [cuda.unavailable(device) for device in (SECOND, torch.device("cuda"), FIRST, SECOND)] == [None] * 4
    assert [call.args for call in library.weaver_cuda_try_device.mock_calls] == [(1,), (0,)]
    assert cuda.describe() == "built with CUDA 12.8"


def test_cpu_tensors(library):
    assert cuda.unavailable(torch.device("cpu")) == "it takes CUDA tensors, not cpu ones"


def test_no_library_and_a_cpu_only_torch_are_both_named(library, monkeypatch):
    monkeypatch.setattr(native, "load_library", lambda name: "its library was not built")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert cuda.unavailable(FIRST) == f"its library was not built, and torch {torch.__version__} was built without CUDA"


def test_no_gpu(library):
    torch.cuda.is_available.return_value = False
    assert cuda.unavailable(FIRST) == "torch finds no GPU with a driver for CUDA 12.6"
    library.weaver_cuda_try_device.assert_not_called()


def test_an_old_card_rules_out_only_itself(library):
    torch.cuda.get_device_capability.side_effect = [(7, 5), (9, 0)].__getitem__
    assert cuda.unavailable(FIRST) == "it needs compute capability 8.0, but Card has 7.5"
    assert cuda.unavailable(SECOND) is None


def test_an_old_driver(library):
    library.weaver_cuda_try_device.return_value = b"driver too old"
    assert cuda.unavailable(FIRST) == "its library, built with CUDA 12.8, does not start here (driver too old)"
