"""`auto` tries a GPU backend's kernels before it trusts them. Here the CPU kernels stand in, with planted faults."""

import types
import warnings

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.contract.harness import Harness, every_dtype
from weaver import kronecker_attention, masked_attention, tanimoto_scores, use_backend
from weaver_kernels import backends, verify
from weaver_kernels.backends import cpu
from weaver_kernels.backends.choice import forget_trials
from weaver_kernels.backends.interface import Passes
from weaver_kernels.plan import forget_plans

harness = Harness("auto", "cpu")


@pytest.fixture
def untried(monkeypatch):
    """A backend ahead of `cpu`. It notes the keys of each call that it runs, and `spoil` may harm its results."""
    backend = types.SimpleNamespace(**vars(cpu), runs=[], spoil=lambda tensors: None)

    def plan(call, configuration):
        def spoiled(run):
            def spoiled_run(tensors):
                run(tensors)
                backend.spoil(tensors)
                backend.runs.append(call.layouts.k.shape[2])

            return spoiled_run

        return Passes(*map(spoiled, cpu.plan(call, cpu.configure(call))))

    backend.plan, backend.configure = plan, lambda call: (call.op, call.layouts.q.dtype)
    monkeypatch.setitem(backends.KERNEL_BACKENDS, "triton", backend)
    monkeypatch.setitem(backends.CANDIDATES, "cpu", ("triton", "cpu"))
    forget_trials(), forget_plans()
    yield backend
    forget_trials(), forget_plans()


def sound_calls(dtype):
    mask = harness.mask(200, 0.05, 170)
    masked = harness.attention_inputs((3, 3), n=200, nq=170, d=4, dtype=dtype, layout="permuted")
    dense = harness.attention_inputs((), n=200, d=4, dtype=dtype) | {"bias": harness.randn(200, 200)}
    additions = {"present": harness.present(3, 200), "causal": True, "dropout": 0.2, "return_weights": True}
    kronecker = harness.kronecker_inputs(b=3, n=200, nq=170, d=4, dtype=dtype, layout="expanded")
    return [
        (kronecker_attention, kronecker, {}),
        (kronecker_attention, kronecker, {"score": "softmax"}),
        (kronecker_attention, kronecker | {"bias": harness.bias((), 2, mask, 0, 0)}, {"mask": mask, "causal": True}),
        (masked_attention, masked | {"bias": harness.bias((3,), 1, mask, 0, 0)}, {"mask": mask, **additions}),
        (masked_attention, dense, {"return_weights": True}),
        (tanimoto_scores, {"q": harness.randn(3, 170, 4, dtype=dtype)}, {"k": harness.randn(3, 200, 4, dtype=dtype)}),
    ]


@every_dtype
@pytest.mark.filterwarnings("error")
def test_sound_kernels_pass_a_small_trial_and_then_serve(untried, dtype):
    for op, inputs, options in sound_calls(dtype):
        forget_trials(), untried.runs.clear()
        verify.output_and_gradients(op, inputs, "auto", **options)
        assert untried.runs[:3] == [150, 150, 200]


def test_a_configuration_is_tried_once_and_leaves_the_random_state_alone(untried):
    state = torch.get_rng_state()
    for n in (200, 300, 200):
        kronecker_attention(**harness.kronecker_inputs(n=n))
    assert untried.runs == [150, 150, 200, 300, 200]
    assert torch.equal(torch.get_rng_state(), state)


def fail_to_compile(tensors):
    raise RuntimeError("at line 3:\nout of resource: shared memory")


FAULTS = {
    "output": (lambda tensors: tensors.d_out is None and tensors.out.mul_(1.01), "differ"),
    "gradient": (lambda tensors: tensors.d_out is not None and tensors.d_k_t.mul_(1.01), "differ"),
    "nan": (lambda tensors: tensors.d_out is not None and tensors.d_v[..., -1, 0, 0].fill_(torch.nan), "differ"),
    "compiler": (fail_to_compile, "RuntimeError: out of resource"),
}


@pytest.mark.parametrize("others", [("cpu",), ()], ids=["cpu", "torch"])
@pytest.mark.parametrize(("spoil", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_the_right_result_and_one_warning(untried, monkeypatch, spoil, reason, others):
    untried.spoil = spoil
    monkeypatch.setitem(backends.CANDIDATES, "cpu", ("triton", *others))
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        for n in (40, 41):
            harness.check(kronecker_attention, harness.kronecker_inputs(n=n))
    assert len(caught) == 1


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("context", ["compile", "checkpoint", "inference", "autocast"])
def test_a_first_use_inside_torchs_own_machinery(untried, monkeypatch, context, faulty):
    untried.spoil = fail_to_compile if faulty else untried.spoil
    monkeypatch.setitem(backends.CANDIDATES, "cpu", ("triton",))
    inputs = harness.attention_inputs(dtype=torch.bfloat16 if context == "autocast" else torch.float32)
    op = {
        "compile": torch.compile(masked_attention, fullgraph=True, backend="aot_eager"),
        "checkpoint": lambda **x: checkpoint(masked_attention, **x, use_reentrant=False),
        "autocast": torch.autocast("cpu")(masked_attention),
    }.get(context)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        if op is None:
            with torch.inference_mode():
                masked_attention(**inputs)
        harness.check(op or masked_attention, inputs)
    assert sum("weaver" in str(warning.message) for warning in caught) == faulty
    assert bool(untried.runs) != faulty


def test_a_forced_backend_is_not_tried_first(untried):
    with use_backend("triton"):
        masked_attention(**harness.attention_inputs(n=200))
    assert untried.runs == [200]
