"""The emulator must notice the faults that it is there to catch."""

import ctypes
from pathlib import Path

import pytest
import torch

from tests.cuda_backend.emulation import host_library

FAULTS = ["none", "no_barrier", "no_wait", "skipped_barrier", "divergent", "misaligned", "past_the_end", "no_opt_in"]


def run(fault):
    function = host_library(Path(__file__).with_name("faulty_kernels.cu")).run
    function.argtypes, function.restype = (ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p), ctypes.c_char_p
    source, target = torch.arange(260.0), torch.zeros(64)
    return function(FAULTS.index(fault), source.data_ptr(), target.data_ptr()).decode(), target


@pytest.mark.parametrize("fault", ["no_barrier", "no_wait"])
def test_a_race_reads_nan(fault):
    assert run(fault)[1].isnan().any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("skipped_barrier", "not reached by the whole block"),
        ("divergent", "wait at different places"),
        ("misaligned", "misaligned"),
        ("past_the_end", "not in shared memory"),
        ("no_opt_in", "past 48 KB"),
    ],
)
def test_a_fault_fails_its_launch_and_not_the_next(fault, message):
    assert message in run(fault)[0]
    error, target = run("none")
    assert not error
    assert torch.equal(target, torch.arange(252.0, -1, -4))
