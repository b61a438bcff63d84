"""`python -m bench host`."""

import os

import pytest
import torch

from bench import host
from weaver.benchmarks import timing


def test_only_operators_that_compute_count_as_torchs_kernels():
    x = torch.ones(4, 3)

    def call():
        torch.empty_like(x).unsqueeze(0).reshape(12).contiguous()
        return x.T.contiguous(), x.sum()

    assert host._torch_kernels(timing.profiled(call).function_events) == ["contiguous", "sum"]


@pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="it counts the launches of the compiling Triton")
def test_an_operator_has_its_launches_counted(capsys):
    pytest.importorskip("triton")
    host.report_host(["scores-*"], seconds=0)
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("triton"))
    assert line.split()[-1] == "2"  # one for each pass, and no kernel of torch's after it
