"""Paths that the contract suite does not reach without a GPU, under the same oracle and tolerance."""

import pytest
import torch
import triton

from tests.contract.conftest import nan_filled_allocations
from tests.contract.harness import Harness
from tests.triton_backend.auto import triton_first
from tests.triton_backend.interpreter import gpu_like_interpreter
from weaver import SpatialMask, kronecker_attention, masked_attention, tanimoto_scores
from weaver_kernels import SCORES, verify
from weaver_kernels.backends.triton import drivers, tiles
from weaver_kernels.backends.triton.kernels import rules
from weaver_kernels.backends.triton.kernels.arguments import Plan


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.setattr(drivers.Interpreter, "declines", lambda self, dtype: None)  # this one does multiply bfloat16
    monkeypatch.setattr(Harness, "runs", lambda self, dtype: True)
    with drivers.substituted(drivers.Interpreter()), gpu_like_interpreter(real_tiles=True), nan_filled_allocations():
        yield Harness("triton", "cpu")


@pytest.fixture
def loaded(monkeypatch):
    """The kernels that a GPU would have had to load."""
    kernels, load = [], drivers.Interpreter.load
    monkeypatch.setattr(
        drivers.Interpreter, "load", lambda self, one, on: (kernels.append(one), load(self, one, on))[1]
    )
    return kernels


@pytest.fixture(params=["bits", "edges"])
def family(request, harness, loaded):
    """Forces a family on every mask, and checks that it ran."""
    with tiles.override(tiled_from_density=0.0 if request.param == "bits" else 2.0):
        yield
    plans = [value for kernel in loaded for _, value in kernel.constants if isinstance(value, Plan)]
    assert {plan.pairs for plan in plans} - {"all"} == {request.param}


@pytest.mark.parametrize("score", SCORES)
def test_bfloat16_in_two_chunks_of_odd_columns(harness, family, score):
    inputs = harness.kronecker_inputs(p=14, n=35, h=1, d=19, dtype=torch.bfloat16)
    harness.check(kronecker_attention, inputs, score=score, mask=harness.mask(35, 0.1))


@pytest.mark.parametrize("nodes", [12, 24, 70])
def test_bfloat16_without_a_mask(harness, nodes):
    how = {"n": nodes, "h": 1, "dtype": torch.bfloat16}
    harness.check(masked_attention, harness.attention_inputs((1,), d=38, **how))
    harness.check(kronecker_attention, harness.kronecker_inputs(p=12, **how))
    harness.check(tanimoto_scores, {name: harness.randn(nodes, 3, dtype=torch.bfloat16) for name in "qk"})


@pytest.mark.parametrize(("p", "pq"), [(24, 24), (3, 32), (33, 2)])
def test_softmax_on_few_nodes_over_many_steps(harness, p, pq):
    harness.check(kronecker_attention, harness.kronecker_inputs(p=p, pq=pq, n=9, nq=20, h=1), score="softmax")


def test_a_hub_and_a_row_that_span_many_steps(harness, family):
    inputs = harness.attention_inputs((), n=130, h=1, dtype=torch.float16)
    harness.check(masked_attention, inputs, mask=harness.mask(130, 0.01))


@pytest.mark.parametrize("score", ["tanimoto", "cosine"])
def test_float16_derivatives_of_any_size(harness, family, score):
    inputs = harness.kronecker_inputs(h=1, dtype=torch.float16)
    inputs["q_s"][:, ::4] = inputs["k_s"][:, ::4] = 0
    eps = 1e-30 if score == "tanimoto" else 1e-6  # a cosine's gradient at zero is itself eps**-0.5
    harness.check(kronecker_attention, inputs, score=score, eps=eps, mask=harness.mask(21, 0.3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("architecture", [80, 86, 100])
def test_the_tiles_of_other_gpus(harness, monkeypatch, architecture, dtype):
    monkeypatch.setattr(drivers.Interpreter, "architecture", lambda self, device: architecture)
    inputs = harness.kronecker_inputs(p=12, n=40, h=1, dtype=dtype)
    harness.check(kronecker_attention, inputs, mask=harness.mask(40, 0.5))


@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_every_addition_over_many_steps(harness, score):
    inputs, present = harness.kronecker_inputs(p=35, pq=34, n=9, nq=7, h=1, d=8, dv=9), harness.present(1, 9)
    inputs["bias"] = harness.bias((), 1, None, 7, 9)
    harness.check(kronecker_attention, inputs, score=score, present=present, causal=True)
    inputs["v"].movedim(2, 1)[~present] = torch.nan
    spoiled = harness.run(kronecker_attention, inputs, score=score, present=present, causal=True)
    assert not present.all() and all(x.isfinite().all() for x in spoiled.values())


@pytest.mark.parametrize(("n", "density"), [(12, None), (40, None), (40, 0.1)])
def test_every_addition_in_two_chunks_of_values(harness, n, density):
    inputs, mask = harness.attention_inputs(n=n, h=1, dv=260, dtype=torch.bfloat16), harness.mask(n, density)
    inputs["bias"] = harness.bias((), 1, mask, n, n)
    options = {"present": harness.present(2, n), "causal": True, "dropout": 0.2, "return_weights": True}
    harness.check(masked_attention, inputs, mask=mask, **options)


def test_a_bias_too_large_for_a_share_for_each_item(harness):
    inputs = harness.attention_inputs((5,), n=40, h=1, d=5, dtype=torch.float16)
    harness.check(masked_attention, inputs | {"bias": harness.bias((), 1, None, 40, 40)})


@pytest.mark.parametrize("low", [-1e9, torch.finfo(torch.float32).min])
def test_gradients_of_a_row_whose_bias_swallows_its_logits(harness, low):
    inputs, bias = harness.attention_inputs((), n=40, h=1), torch.zeros(40, 40)
    bias[0] = low
    found, expected = (
        verify.output_and_gradients(masked_attention, inputs, name, bias=bias) for name in ("triton", "torch")
    )
    torch.testing.assert_close(found, expected)


def spread(x, axis):
    """Over ten orders of magnitude, in no order."""
    exponents = torch.linspace(-5, 5, x.shape[axis])[
        torch.randperm(x.shape[axis], generator=torch.Generator().manual_seed(0))
    ]
    return (x.movedim(axis, -1) * 10**exponents).movedim(-1, axis).contiguous()


@pytest.mark.parametrize(("score", "axis"), [("tanimoto", 1), ("tanimoto", 2), ("tanimoto", 4), ("softmax", 2)])
def test_float32_values_that_span_ten_orders_of_magnitude(harness, loaded, score, axis):
    inputs = harness.kronecker_inputs(p=12, n=70, h=1)
    inputs["v"], d_out = spread(inputs["v"], axis), spread(harness.randn(*inputs["v"].shape), axis)
    harness.check(kronecker_attention, inputs, d_out, score=score)
    assert any(pointer.dtype == torch.float16 for pointer in loaded[0].pointers)  # planes


@pytest.mark.parametrize("score", ["tanimoto", "cosine", "dot"])
def test_float32_queries_and_keys_that_span_ten_orders_of_magnitude(harness, score):
    inputs = harness.kronecker_inputs(n=70, h=1)
    inputs |= {name: spread(inputs[name], 1) for name in ("q_s", "k_s")}
    harness.check(kronecker_attention, inputs, score=score, mask=harness.mask(70, 0.5))


def test_float32_nodes_keep_their_digits_beside_far_larger_ones(harness):
    """Each node attends to its own block of five, whose size is from 1e-15 to 1e15."""
    inputs, block = harness.kronecker_inputs(n=70, h=1), torch.arange(70) // 5
    sizes = (10 ** torch.linspace(-15, 15, 14))[block, None, None]
    inputs["v"] *= sizes
    options = {"mask": SpatialMask.from_dense(block[:, None] == block), "d_out": harness.randn(1, 3, 70, 1, 16) / sizes}
    with tiles.override(tiled_from_density=0.0):
        found = harness.run(kronecker_attention, inputs, **options)
    oracle = verify.output_and_gradients(
        kronecker_attention, {n: x.double() for n, x in inputs.items()}, "torch", **options
    )
    for name, size in {"out": sizes, "d_v": 1 / sizes, "d_q_s": 1, "d_k_s": 1}.items():
        torch.testing.assert_close(found[name] / size, (oracle[name] / size).float())


@pytest.mark.filterwarnings("error:weaver")
def test_the_trial_costs_no_second_compilation(harness, loaded):
    inputs = harness.kronecker_inputs(n=160, h=1, dtype=torch.float16)
    with triton_first():
        kronecker_attention(**{name: x.requires_grad_() for name, x in inputs.items()})
        assert len(loaded) == 6  # the trial's backward pass too
        verify.output_and_gradients(kronecker_attention, inputs, "auto")
    assert len(loaded) == 6


@triton.jit
def pulls_forgotten(d_rows, summed_pulls, terms, rows, score):
    return d_rows


def test_a_planted_fault_gives_the_right_result_and_one_warning(harness, monkeypatch):
    monkeypatch.setattr(rules, "add_pulls", pulls_forgotten)
    with triton_first(), pytest.warns(RuntimeWarning, match="triton: its results differ") as caught:
        for n in (40, 41):
            Harness("auto", "cpu").check(kronecker_attention, harness.kronecker_inputs(n=n, h=1))
    assert len(caught) == 1
