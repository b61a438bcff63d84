"""What is said and chosen about a machine's devices, on stand-ins for them."""

from unittest.mock import Mock

import pytest
import torch

import weaver_kernels
from weaver.cli import main
from weaver.machine import has_bfloat16
from weaver_kernels.backends import KERNEL_BACKENDS, cpu
from weaver_kernels.backends.choice import forget_trials


@pytest.fixture
def old_and_new_card(monkeypatch):
    """The old one is current."""
    for name, answer in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 5), (9, 0)][device.index])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: ["Old", "New"][device.index])


def info(capsys):
    forget_trials()
    assert main(["info"]) == 0
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_precision_goes_by_the_given_device(old_and_new_card):
    assert [has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]


def test_info_answers_for_each_card(old_and_new_card, monkeypatch, capsys):
    monkeypatch.setitem(KERNEL_BACKENDS, "triton", Mock(unavailable=lambda device: "not installed"))
    picky = Mock(unavailable=lambda device: ["too old", None][device.index], describe=lambda: "built")
    monkeypatch.setitem(KERNEL_BACKENDS, "cuda", picky)
    monkeypatch.setattr(weaver_kernels, "backend_for", lambda device, dtype: "cuda" if device.index else "torch")
    assert set(info(capsys)) >= {
        "triton unavailable not installed",
        "cuda unavailable on cuda:0: too old",
        "cuda ready on cuda:1: built",
        "For cuda:0 tensors (Old), auto takes the torch backend.",
        "For cuda:1 tensors (New), auto takes the cuda backend.",
    }


def test_info_says_when_the_cpu_library_has_one_thread(monkeypatch, capsys):
    unthreaded = cpu.library()._replace(threaded=False)
    monkeypatch.setattr(cpu, "library", lambda: unthreaded)
    (row,) = (line for line in info(capsys) if line.startswith("cpu ready"))
    assert row.endswith("threads: 1, as it was built without OpenMP")
