"""The references against the formulas written out in loops, and the checker against planted errors."""

import itertools

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from tests.contract.harness import Harness
from weaver import kronecker_attention, masked_attention, use_backend
from weaver_kernels import SCORES, verify
from weaver_kernels.backends import requested_backend

FORMULAS = {
    "tanimoto": lambda q, k: q @ k / (q @ q + k @ k - q @ k + 0.1),
    "cosine": lambda q, k: q @ k / ((q @ q + 0.1) * (k @ k + 0.1)).sqrt(),
    "dot": lambda q, k: q @ k / len(q) ** 0.5,
    "softmax": lambda q, k: (q @ k / len(q) ** 0.5).exp(),
}


def factor(score, queries, keys, allowed):
    a = torch.tensor([[FORMULAS[score](q, k) for k in keys] for q in queries], dtype=torch.float64) * allowed
    return a / a.sum(1, keepdim=True).clamp_min(1e-300) if score == "softmax" else a


@pytest.mark.parametrize("density", [None, 0.4])
@pytest.mark.parametrize("score", SCORES)
def test_reference_and_factored_products_are_the_definition(score, density):
    harness = Harness("reference", "cpu")
    inputs, mask = harness.kronecker_inputs(b=2, n=6, d=3, pq=2, dt=5, dtype=torch.float64), harness.mask(6, density)
    options = {"score": score, "scale": 0.7, "eps": 0.1, "mask": mask}
    results = harness.run(kronecker_attention, inputs, **options)
    for b, h in itertools.product(range(2), range(2)):
        q_t, k_t, q_s, k_s, v = (x[b, ..., h, :] for x in inputs.values())
        graph = torch.kron(factor(score, q_t, k_t, 1), factor(score, q_s, k_s, mask.to_dense() if mask else 1))
        torch.testing.assert_close(results["out"][b, :, :, h].flatten(0, 1), 0.7 * graph @ v.flatten(0, 1))
    torch.testing.assert_close(verify.output_and_gradients(kronecker_attention, inputs, "torch", **options), results)


def test_masked_reference_is_scaled_dot_product_attention():
    harness = Harness("reference", "cpu")
    inputs, mask = harness.attention_inputs(dtype=torch.float64), harness.mask(21, 0.3)
    expected = scaled_dot_product_attention(*(x.transpose(1, 2) for x in inputs.values()), mask.to_dense())
    with use_backend("reference"):
        torch.testing.assert_close(masked_attention(**inputs, mask=mask), expected.transpose(1, 2))


@pytest.mark.parametrize("factor", [1.0001, torch.nan])
def test_the_checker_catches_a_small_error(factor):
    def spoiled(**inputs):
        out = kronecker_attention(**inputs)
        return out * factor if requested_backend() == "cpu" else out

    assert not any(found.ok for found in verify.deviations(spoiled, Harness("cpu", "cpu").kronecker_inputs(), "cpu"))


@pytest.mark.parametrize("density", [None, 0.4])
def test_the_additions_to_masked_attention_are_sdpas_float_mask(density):
    harness = Harness("reference", "cpu")
    inputs, mask = harness.attention_inputs(n=9, nq=7, dtype=torch.float64), harness.mask(9, density, 7)
    bias, present = harness.randn(2, 2, 7, 9, dtype=torch.float64), harness.present(2, 9)
    allowed = present[:, None, None] & torch.ones(7, 9, dtype=torch.bool).tril() & (mask.to_dense() if mask else True)
    heads_first = (x.transpose(1, 2) for x in inputs.values())
    expected = scaled_dot_product_attention(*heads_first, bias.masked_fill(~allowed, -torch.inf))
    if mask:
        sources, targets = mask.to_edge_index()
        bias = bias[:, :, targets, sources].mT
    with use_backend("reference"):
        out = masked_attention(**inputs, mask=mask, bias=bias, present=present, causal=True)
    torch.testing.assert_close(out, expected.transpose(1, 2))


@pytest.mark.parametrize("backend", ["reference", "torch"])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("score", SCORES)
def test_the_additions_to_kronecker_attention_are_their_definitions(score, biased, backend):
    harness = Harness(backend, "cpu")
    inputs, present = harness.kronecker_inputs(n=6, h=1, d=3, pq=2, dt=5, dtype=torch.float64), harness.present(1, 6)
    bias = harness.randn(6, 6, dtype=torch.float64) * biased
    q_t, k_t, q_s, k_s, v = (x[0, ..., 0, :] for x in inputs.values())
    if score == "softmax":
        spatial = factor(score, q_s, k_s, present * bias.exp())
    else:
        spatial = factor(score, q_s, k_s, present) + present * bias
    graph = torch.kron(factor(score, q_t, k_t, torch.ones(2, 3).tril()), spatial)
    options = {"score": score, "eps": 0.1, "bias": bias if biased else None, "present": present, "causal": True}
    out = harness.run(kronecker_attention, inputs, **options)["out"]
    torch.testing.assert_close(out[0, :, :, 0].flatten(0, 1), graph @ v.flatten(0, 1))


def test_dropout_keeps_its_share_independently_and_rescales_the_rest():
    q, rate, pairs = torch.zeros(4, 200, 2, 1), 0.3, 4 * 2 * 200 * 200
    with use_backend("reference"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        first, second = (masked_attention(q, q, q, dropout=rate, return_weights=True)[1] for _ in range(2))
    kept = first > 0
    torch.testing.assert_close(first[kept], torch.full_like(first[kept], 1 / 200 / (1 - rate)))
    five_sigmas = 5 * 0.5 / pairs**0.5
    assert kept.float().mean() == pytest.approx(1 - rate, abs=five_sigmas)
    for other in (second > 0, *(kept.roll(1, axis) for axis in range(4))):
        assert (kept & other).float().mean() == pytest.approx((1 - rate) ** 2, abs=2 * five_sigmas)
