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
