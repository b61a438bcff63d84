"""Paths that the contract suite does not reach without a GPU, under the same oracle and tolerance."""

import pytest
import torch

from tests.contract.conftest import nan_filled_allocations
from tests.contract.harness import Harness
from tests.triton_backend.interpreter import gpu_like_interpreter
from weaver import kronecker_attention, masked_attention, tanimoto_scores
from weaver_kernels import SCORES
from weaver_kernels.backends import triton as backend
from weaver_kernels.backends.triton import launch, tiles


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.setattr(backend, "declines", lambda need: None)  # this interpreter does multiply bfloat16
    monkeypatch.setattr(Harness, "runs", lambda self, dtype: True)
    with gpu_like_interpreter(), nan_filled_allocations():
        yield Harness("triton", "cpu")


@pytest.fixture(params=["bits", "edges"])
def family(request, monkeypatch):
    """Forces a family on every mask, and checks that it ran."""
    visited, run = set(), launch.run
    monkeypatch.setattr(launch, "run", lambda one: (visited.add(one.arguments["plan"].pairs), run(one)))
    with tiles.override(tiled_from_density=0.0 if request.param == "bits" else 2.0):
        yield
    assert visited - {"all"} == {request.param}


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


def test_the_tiles_of_smaller_gpus(harness, monkeypatch):
    monkeypatch.setattr(launch, "is_hopper", lambda device: False)
    inputs = harness.kronecker_inputs(p=12, n=70, h=1, dtype=torch.bfloat16)
    harness.check(kronecker_attention, inputs, mask=harness.mask(70, 0.5))


def test_a_grid_split_into_several_launches(harness, monkeypatch):
    monkeypatch.setattr(launch, "LONGEST_GRID", 3)
    harness.check(kronecker_attention, harness.kronecker_inputs(b=2, n=35, d=4))
