"""Bias, absent nodes, causal order, dropout, weights and rectangular masks: each alone, then in random combinations."""

import pytest
import torch
from hypothesis import strategies as st

from tests.contract.harness import every_dtype
from tests.contract.test_properties import for_random_cases
from weaver import kronecker_attention, masked_attention, tanimoto_scores
from weaver_kernels import SCORES

# Without a mask, 12 positions stay in registers and 70 are tiled; a sparse mask is gathered.
every_family = pytest.mark.parametrize(
    ("n", "density"), [(12, None), (70, None), (70, 0.02), (70, 0.5)], ids=["short", "tiled", "sparse", "dense"]
)
every_mask = pytest.mark.parametrize("density", [None, 0.02, 0.5], ids=["unmasked", "sparse", "dense"])


@every_dtype
@every_family
@pytest.mark.parametrize("addition", ["bias", "present", "causal", "dropout", "return_weights"])
def test_each_addition_to_masked_attention(harness, addition, n, density, dtype):
    if harness.emulated and dtype != torch.float32 and density is not None:
        pytest.skip("emulation takes the masks in float32")
    inputs, mask = harness.attention_inputs(n=n, dtype=dtype), harness.mask(n, density)
    options = {"present": harness.present(2, n), "causal": True, "dropout": 0.3, "return_weights": True}
    if addition == "bias":
        inputs["bias"] = harness.bias((2,), 2, mask, n, n, dtype=dtype)
    harness.check(masked_attention, inputs, mask=mask, **{name: x for name, x in options.items() if name == addition})


@every_mask
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("addition", ["bias", "present", "causal"])
def test_each_addition_to_kronecker_attention(harness, addition, score, density):
    inputs, mask = harness.kronecker_inputs(b=2, n=40, h=1, pq=4), harness.mask(40, density)
    options = {name: x for name, x in {"present": harness.present(2, 40), "causal": True}.items() if name == addition}
    if addition == "bias":
        inputs["bias"] = harness.bias((2,), 1, mask, 40, 40)
    harness.check(kronecker_attention, inputs, score=score, mask=mask, **options)


@pytest.mark.parametrize(("nq", "n"), [(70, 33), (9, 131)])
@pytest.mark.parametrize("density", [0.02, 0.5])
def test_rectangular_masks(harness, density, nq, n):
    mask = harness.mask(n, density, nq)
    harness.check(masked_attention, harness.attention_inputs(n=n, nq=nq, h=1), mask=mask)
    harness.check(kronecker_attention, harness.kronecker_inputs(n=n, nq=nq, h=1), mask=mask)


@pytest.mark.parametrize(("nq", "n"), [(5, 12), (12, 5), (70, 33), (33, 70)])
def test_causal_order_with_more_or_fewer_queries_than_keys(harness, nq, n):
    harness.check(masked_attention, harness.attention_inputs(n=n, nq=nq, h=1), causal=True)


@pytest.mark.parametrize("density", [None, 0.1])
@pytest.mark.parametrize(("batch", "h"), [((), 2), ((3,), 2), ((2, 1), 2), ((2, 3), 1), ((1, 1), 1)], ids=str)
def test_a_broadcast_bias_sums_its_gradient(harness, batch, h, density):
    inputs, mask = harness.attention_inputs((2, 3), n=35, d=8), harness.mask(35, density)
    harness.check(masked_attention, inputs | {"bias": harness.bias(batch, h, mask, 35, 35)}, mask=mask)


@pytest.mark.parametrize("shape", [(21, 21), (21,), (2, 1, 1, 21), (2, 2, 1, 21)], ids=str)
def test_a_dense_bias_broadcasts_over_queries(harness, shape):
    harness.check(masked_attention, harness.attention_inputs() | {"bias": harness.randn(*shape)})


@pytest.mark.parametrize("shared", [(), (3,), (2, 1, 1), (2, 1, 3)], ids=str)
def test_bias_and_present_broadcast_over_three_batch_axes(harness, shared):
    inputs, mask = harness.attention_inputs((2, 2, 3), n=9, h=1, d=4), harness.mask(9, 0.4)
    inputs["bias"] = harness.bias(shared, 1, mask, 9, 9)
    harness.check(masked_attention, inputs, mask=mask, present=harness.present(*shared, 9), return_weights=True)


def test_a_float32_bias_beside_half_precision(harness):
    inputs = harness.attention_inputs(dtype=torch.float16)
    harness.check(masked_attention, inputs | {"bias": harness.bias((), 2, None, 21, 21)})


@every_family
def test_minus_infinity_removes_a_pair_and_may_empty_a_row(harness, n, density):
    inputs, mask = harness.attention_inputs(n=n), harness.mask(n, density)
    bias = harness.bias((2,), 2, mask, n, n)
    bias[bias < 0] = bias[1] = -torch.inf
    harness.check(masked_attention, inputs | {"bias": bias}, mask=mask)
    results = harness.run(masked_attention, inputs | {"bias": bias}, mask=mask)
    assert not results["out"][1].any() and not results["d_bias"][bias == -torch.inf].any()


@pytest.mark.parametrize("n", [12, 70])
@pytest.mark.parametrize("low", [-1e9, torch.finfo(torch.float32).min])
def test_the_lowest_finite_bias_is_not_minus_infinity(harness, low, n):
    inputs = harness.attention_inputs((), n=n, h=1)
    bias = torch.zeros(n, n, device=harness.device)
    bias[0], bias[1:, ::2] = low, low
    out = harness.run(masked_attention, inputs, bias=bias)["out"]
    torch.testing.assert_close(out[0], inputs["v"].mean(0))  # the bias swallows every logit of that row
    harness.check(masked_attention, {"q": inputs["q"][1:], "k": inputs["k"], "v": inputs["v"]}, bias=bias[1:])


@every_family
@pytest.mark.parametrize("score", [None, "tanimoto", "cosine"], ids=["masked", "tanimoto", "cosine"])
def test_nan_in_an_absent_node(harness, score, n, density):
    present, mask = harness.present(3, n), harness.mask(n, density)
    present[2] = False
    if score is None:
        op, key, inputs, options = masked_attention, "k", harness.attention_inputs((3,), n=n, h=1), {}
    else:
        op, key, inputs, options = kronecker_attention, "k_s", harness.kronecker_inputs(3, n=n, h=1), {"score": score}
    clean = harness.run(op, inputs, mask=mask, present=present, **options)
    inputs[key][~present] = inputs["v"].movedim(-3, 1)[~present] = torch.nan
    spoiled = harness.run(op, inputs, mask=mask, present=present, **options)
    assert all(torch.equal(spoiled[name], clean[name]) for name in clean)
    assert not spoiled[f"d_{key}"][~present].any() and not spoiled["d_v"].movedim(-3, 1)[~present].any()
    assert not spoiled["out"][2].any()


@every_family
def test_the_returned_weights_are_the_ones_applied(harness, n, density):
    inputs, mask = harness.attention_inputs((), n=n, h=1), harness.mask(n, density)
    results = harness.run(masked_attention, inputs, mask=mask, dropout=0.5, return_weights=True)
    if mask is None:
        weights = results["weights"][0]
    else:
        sources, targets = mask.to_edge_index()
        weights = torch.zeros(n, n, device=harness.device).index_put((targets, sources), results["weights"][:, 0])
    torch.testing.assert_close(results["out"][:, 0], weights @ inputs["v"][:, 0])


def test_dropout_of_every_weight(harness):
    results = harness.run(masked_attention, harness.attention_inputs(), dropout=1.0)
    assert not any(x.any() for name, x in results.items() if name != "d_out")


def test_additions_repeat_bitwise(harness):
    inputs, mask = harness.attention_inputs((3, 2), n=40), harness.mask(40, 0.2)
    inputs["bias"] = harness.bias((), 2, mask, 40, 40)
    first, second = (harness.run(masked_attention, inputs, mask=mask, dropout=0.2) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("wanted", ["q", "k"])
def test_scores_with_one_gradient(harness, wanted):
    inputs = {"q": harness.randn(2, 35, 8), "k": harness.randn(2, 70, 8)}
    fixed = {name: x for name, x in inputs.items() if name != wanted}
    both = harness.run(tanimoto_scores, inputs)
    alone = harness.run(tanimoto_scores, {wanted: inputs[wanted]}, **fixed)
    torch.testing.assert_close(alone[f"d_{wanted}"], both[f"d_{wanted}"])


def test_random_combinations_in_masked_attention(harness):
    @for_random_cases(harness)
    def check(draw, how):
        n, nq = (draw(st.integers(2, draw(st.sampled_from([16, 80])))) for _ in range(2))
        batch, mask = (
            draw(st.sampled_from([(2,), (2, 2)])),
            harness.mask(n, draw(st.sampled_from([None, 0.1, 0.6])), nq),
        )
        inputs = harness.attention_inputs(batch, n, nq=nq, d=draw(st.integers(2, 40)), **how)
        if draw(st.booleans()):
            inputs["bias"] = harness.bias(batch[: draw(st.integers(0, 2))], draw(st.integers(1, 2)), mask, nq, n, **how)
        options = {
            "present": harness.present(*batch[: draw(st.integers(0, 2))], n) if draw(st.booleans()) else None,
            "causal": draw(st.booleans()),
            "dropout": draw(st.sampled_from([0.0, 0.25])),
            "return_weights": draw(st.booleans()),
        }
        harness.check(masked_attention, inputs, mask=mask, **options)


def test_random_combinations_in_kronecker_attention(harness):
    @for_random_cases(harness)
    def check(draw, how):
        n, nq, p, pq = (draw(st.integers(2, most)) for most in (80, 80, 13, 13))
        mask = harness.mask(n, draw(st.sampled_from([None, 0.1, 0.6])), nq)
        inputs = harness.kronecker_inputs(2, p, n, pq=pq, nq=nq, d=draw(st.integers(2, 24)), **how)
        if draw(st.booleans()):
            inputs["bias"] = harness.bias((2,)[: draw(st.integers(0, 1))], draw(st.integers(1, 2)), mask, nq, n, **how)
        present = harness.present(2, n) if draw(st.booleans()) else None
        options = {"score": draw(st.sampled_from(SCORES)), "present": present, "causal": draw(st.booleans())}
        harness.check(kronecker_attention, inputs, mask=mask, **options)
