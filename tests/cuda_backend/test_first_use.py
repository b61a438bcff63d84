"""`auto` tries the emulated kernels before it trusts them, as it would on a GPU."""

import warnings

import pytest
import torch

from tests.contract.harness import Harness
from tests.cuda_backend.emulation import BUILD, SOURCES, emulated_cuda
from weaver import kronecker_attention
from weaver_kernels import backends
from weaver_kernels.backends.choice import forget_trials

# Each changes one source. The second leaves the output right, and spoils only d_q_t and d_k_t.
FAULTS = {
    "output": ("prepare.cu", "norm_term(squared_norm,", "norm_term(1.25f * squared_norm,"),
    "gradient": ("temporal_gradients.cu", "fmaf(2 * d_norm,", "fmaf(d_norm,"),
}


@pytest.fixture(autouse=True)
def cuda_before_cpu(monkeypatch):
    monkeypatch.setitem(backends.CANDIDATES, "cpu", ("cuda", "cpu"))
    forget_trials()
    yield
    forget_trials()


def planted(name, right, wrong):
    source = (SOURCES / name).read_text()
    assert source.count(right) == 1
    path = BUILD / "faulty" / name  # always the same place, so that its object file is built once
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source.replace(right, wrong))
    return path


def inputs_of(harness, nodes):
    return harness.kronecker_inputs(p=2, n=nodes, h=1, d=8)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_gives_the_right_result_and_one_warning(fault):
    forced, auto = Harness("cuda", "cpu"), Harness("auto", "cpu")
    with emulated_cuda([planted(*FAULTS[fault])]):
        with pytest.raises(AssertionError):
            forced.check(kronecker_attention, inputs_of(forced, 21))
        with pytest.warns(RuntimeWarning, match="cuda: its results differ") as caught:
            for nodes in (21, 21, 34):
                auto.check(kronecker_attention, inputs_of(auto, nodes))
    assert len(caught) == 1


@pytest.mark.parametrize("density", [None, 0.1])
def test_sound_kernels_are_tried_once_and_then_serve(emulator, density):
    auto = Harness("auto", "cpu")
    with warnings.catch_warnings(action="error"):
        for nodes, launches in ((21, 12), (34, 18)):
            auto.check(kronecker_attention, inputs_of(auto, nodes), mask=auto.mask(nodes, density))
            assert emulator.launches == launches


def test_the_trial_of_a_misaligned_call_runs_its_kernels(emulator, monkeypatch):
    scheduled, schedule = set(), backends.cuda.schedule

    def recorded(call, backward):
        found = schedule(call, backward=backward)
        scheduled.add((call.layouts.q.shape[0], *found.kernels))
        return found

    monkeypatch.setattr(backends.cuda, "schedule", recorded)
    auto = Harness("auto", "cpu")
    inputs = auto.kronecker_inputs(b=3, p=2, n=9, h=1, d=8)
    inputs["q_s"] = torch.cat([torch.zeros(1), inputs["q_s"].flatten()])[1:].view(3, 9, 1, 8)
    auto.check(kronecker_attention, inputs, mask=auto.mask(9, 0.2))
    real, tried = ({kernels[1:] for kernels in scheduled if (kernels[0] == 3) == is_real} for is_real in (True, False))
    assert ("prepare_operands", "gather_signed<1>") in real
    assert tried == real
