"""Outputs and gradients against the float64 oracle, at chosen shapes."""

import pytest
import torch

from tests.contract.harness import every_dtype
from weaver import kronecker_attention, kronecker_matmul, masked_attention, tanimoto_scores
from weaver_kernels import SCORES, rewrites

every_mask = pytest.mark.parametrize("density", [None, 0.02, 0.5], ids=["unmasked", "sparse", "dense"])


@every_dtype
@every_mask
@pytest.mark.parametrize("score", SCORES)
def test_kronecker_attention(harness, score, density, dtype):
    inputs = harness.kronecker_inputs(p=5, n=70, dtype=dtype)
    harness.check(kronecker_attention, inputs, score=score, scale=0.3, mask=harness.mask(70, density))


@every_dtype
@pytest.mark.parametrize("score", ["dot", "cosine"])
def test_linear_scores_as_two_products(harness, monkeypatch, score, dtype):
    monkeypatch.setattr(rewrites, "LINEAR_FROM_PRODUCTS", {"cpu": 0, "gpu": 0})
    inputs = harness.kronecker_inputs(b=2, p=5, n=70, pq=4, nq=33, dt=3, dtype=dtype)
    harness.check(kronecker_attention, inputs, score=score, scale=0.3)
    present = harness.present(2, 70)
    inputs["k_s"][~present] = inputs["v"].transpose(1, 2)[~present] = torch.nan
    harness.check(kronecker_attention, inputs, score=score, present=present, causal=True)


@every_dtype
@pytest.mark.parametrize("d", [16, 19, 43])
def test_kronecker_attention_over_twelve_steps(harness, d, dtype):
    harness.check(kronecker_attention, harness.kronecker_inputs(b=2, p=12, n=37, d=d, dtype=dtype))


@every_dtype
@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_kronecker_attention_with_every_size_different(harness, score, dtype):
    inputs = harness.kronecker_inputs(b=2, p=7, n=35, h=3, d=9, pq=11, nq=18, dt=4, dv=13, dtype=dtype)
    harness.check(kronecker_attention, inputs, score=score, eps=0.5)


@every_dtype
@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_kronecker_attention_over_many_tiles(harness, score, dtype):
    harness.check(kronecker_attention, harness.kronecker_inputs(p=8, n=301, h=1, d=8, dtype=dtype), score=score)


@pytest.mark.parametrize("sizes", [{"d": 1}, {"d": 64}, {"d": 256}, {"p": 1}, {"p": 512, "n": 3, "d": 2}], ids=str)
@pytest.mark.parametrize("density", [None, 0.02])
def test_kronecker_attention_at_the_limits(harness, sizes, density):
    inputs = harness.kronecker_inputs(**sizes)
    harness.check(kronecker_attention, inputs, mask=harness.mask(inputs["v"].shape[2], density))


@every_dtype
@every_mask
@pytest.mark.parametrize(("d", "dv"), [(16, 16), (38, 38), (19, 5), (1, 3), (64, 64), (256, 256)])
def test_masked_attention(harness, d, dv, density, dtype):
    inputs = harness.attention_inputs(batch=(1,), n=70, d=d, dv=dv, dtype=dtype)
    harness.check(masked_attention, inputs, mask=harness.mask(70, density))


@every_dtype
@every_mask
def test_masked_attention_over_many_tiles(harness, density, dtype):
    inputs = harness.attention_inputs(batch=(), n=301, h=1, dtype=dtype)
    harness.check(masked_attention, inputs, mask=harness.mask(301, density), scale=0.7)


@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (2, 1, 2)], ids=str)
def test_masked_attention_takes_any_batch_axes(harness, batch):
    harness.check(masked_attention, harness.attention_inputs(batch, n=9), mask=harness.mask(9, 0.3))


def test_unmasked_attention_takes_another_query_length(harness):
    harness.check(masked_attention, harness.attention_inputs(n=12, nq=5), scale=-0.4)


@every_dtype
@pytest.mark.parametrize(("n", "d", "dv"), [(1, 3, 3), (4, 16, 33), (5, 33, 1), (9, 43, 19), (14, 1, 64), (16, 64, 7)])
def test_unmasked_attention_over_a_few_positions(harness, n, d, dv, dtype):
    harness.check(masked_attention, harness.attention_inputs(batch=(3,), n=n, d=d, dv=dv, dtype=dtype), scale=0.3)


@every_dtype
def test_attention_over_time_follows_the_transposed_view(harness, dtype):
    stored = harness.attention_inputs(batch=(2, 12), n=7, d=19, dtype=dtype)  # (B,P,N,H,D)
    inputs = {name: x.transpose(1, 2) for name, x in stored.items()}
    harness.check(masked_attention, inputs)
    if harness.backend != "torch":
        results = harness.run(masked_attention, inputs)
        assert all(results[name].transpose(1, 2).is_contiguous() for name in ("out", "d_q", "d_k", "d_v"))


@every_dtype
@pytest.mark.parametrize(
    ("q_shape", "k_shape"),
    [
        ((33, 16), (70, 16)),
        ((2, 3, 12, 19), (2, 3, 12, 19)),
        ((2, 1, 9, 43), (3, 5, 43)),
        ((2, 1, 2, 4, 1), (2, 1, 2, 6, 1)),
        ((290, 64), (131, 64)),
        ((20, 256), (17, 256)),
    ],
    ids=str,
)
def test_tanimoto_scores(harness, q_shape, k_shape, dtype):
    q, k = harness.randn(*q_shape, dtype=dtype), harness.randn(*k_shape, dtype=dtype)
    harness.check(tanimoto_scores, {"q": q, "k": k})


def test_tanimoto_scores_span_minus_a_third_to_one(harness):
    q = harness.randn(5, 8)
    scores = harness.run(tanimoto_scores, {"q": q, "k": torch.cat([q, -q])})["out"].cpu()
    torch.testing.assert_close(scores[:, :5].diagonal(), torch.ones(5))
    torch.testing.assert_close(scores[:, 5:].diagonal(), torch.full((5,), -1 / 3))


@every_dtype
@pytest.mark.parametrize("shared", [(2, 3), (1, 3), (2, 1), (1, 1)], ids=str)
def test_kronecker_matmul(harness, shared, dtype):
    shapes = {"a_t": (*shared, 4, 5), "a_s": (*shared, 6, 7), "v": (2, 5, 7, 3, 8)}
    harness.check(kronecker_matmul, {name: harness.randn(*shape, dtype=dtype) for name, shape in shapes.items()})
