"""Paths through the kernels that the contract suite's shapes do not reach."""

import pytest
import torch

from tests.contract.harness import every_dtype
from weaver import SpatialMask, kronecker_attention, masked_attention, tanimoto_scores, use_backend
from weaver_kernels import SCORES


def star(nodes):
    """Node 3 attends to all and all attend to node 5: both are hubs. Each node also attends to the next."""
    allowed = torch.eye(nodes, dtype=torch.bool).roll(1, 1)
    allowed[3] = allowed[:, 5] = True
    return SpatialMask.from_dense(allowed)


@every_dtype
@pytest.mark.parametrize("d", [3, 38])
def test_hubs_in_masked_attention(emulated, d, dtype):
    emulated.check(masked_attention, emulated.attention_inputs((1,), n=70, d=d, dtype=dtype), mask=star(70))


@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_hubs_with_values_wider_than_a_warp(emulated, score):
    inputs = emulated.kronecker_inputs(p=7, n=66, h=1, d=5, dv=43, dtype=torch.bfloat16)
    emulated.check(kronecker_attention, inputs, score=score, mask=star(66))


def test_a_zero_logit_scale_averages_the_neighbours(emulated):
    emulated.check(masked_attention, emulated.attention_inputs((1,), n=70, d=4), mask=star(70), scale=0.0)


@every_dtype
def test_more_steps_than_a_fragment_and_more_columns_than_a_chunk(emulated, dtype):
    emulated.check(kronecker_attention, emulated.kronecker_inputs(p=17, pq=33, n=35, h=1, d=33, dv=7, dtype=dtype))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize(("p", "pq", "dtype"), [(18, 35, torch.float32), (33, 17, torch.bfloat16)])
def test_a_temporal_factor_of_several_fragments_and_panels(emulated, score, causal, p, pq, dtype):
    inputs = emulated.kronecker_inputs(p=p, pq=p if causal else pq, n=3, h=1, d=2, dt=70, dtype=dtype)
    emulated.check(kronecker_attention, inputs, score=score, causal=causal, scale=-0.3, mask=emulated.mask(3, 0.8))


@pytest.mark.parametrize("sign", [1, -1])
def test_large_logits_in_the_temporal_softmax(emulated, sign):
    inputs = emulated.kronecker_inputs(p=18, n=3, h=1, d=2, dt=16)
    inputs["q_t"][..., 0], inputs["k_t"][..., 0] = 32, sign * 32  # every logit is near 256 or -256
    emulated.check(kronecker_attention, inputs, score="softmax", mask=emulated.mask(3, 0.8))


@pytest.mark.parametrize("density", [None, 0.5])
def test_values_wider_than_a_chunk(emulated, density):
    inputs = emulated.kronecker_inputs(p=2, n=5, h=1, d=4, dv=301, dtype=torch.float16)
    emulated.check(kronecker_attention, inputs, mask=emulated.mask(5, density))


@pytest.mark.parametrize(("queries", "keys"), [(3, 90), (90, 3)])
@pytest.mark.parametrize("score", ["cosine", "softmax"])
def test_rectangular_masks(emulated, score, queries, keys):
    allowed = torch.rand(queries, keys, generator=emulated.generator) < 0.1
    allowed[1] = allowed[:, 2] = True  # a hub on the shorter side
    inputs = emulated.kronecker_inputs(p=2, nq=queries, n=keys, h=1, d=8)
    emulated.check(kronecker_attention, inputs, score=score, mask=SpatialMask.from_dense(allowed))


@pytest.mark.parametrize("wanted", ["q", "k"])
def test_one_gradient_of_the_scores_alone(emulated, wanted):
    inputs = {"q": emulated.randn(2, 70, 5), "k": emulated.randn(2, 19, 5)}
    emulated.check(tanimoto_scores, inputs)
    both = emulated.run(tanimoto_scores, inputs)
    leaf = inputs[wanted].requires_grad_()
    with use_backend("cuda"):
        tanimoto_scores(**inputs).backward(both["d_out"])
    assert torch.equal(leaf.grad, both[f"d_{wanted}"])


def test_blocks_of_six_warps(emulated, emulator):
    inputs = emulated.kronecker_inputs(b=64, h=4, p=1, n=3, nq=81, d=2, dtype=torch.bfloat16)
    with use_backend("cuda"):
        kronecker_attention(**inputs)
    assert emulator.most_threads == 6 * 32
    emulated.check(kronecker_attention, inputs)


@pytest.mark.parametrize("offset", [1, 2, 4])
@pytest.mark.parametrize("density", [None, 0.1])
def test_even_strides_from_a_misaligned_start(emulated, offset, density):
    def shifted(x):
        return torch.cat([x.new_zeros(offset), x.flatten()])[offset:].view(x.shape)

    inputs = {name: shifted(x) for name, x in emulated.kronecker_inputs(h=1, dtype=torch.float16).items()}
    emulated.check(kronecker_attention, inputs, shifted(inputs["v"]), mask=emulated.mask(21, density))


@pytest.mark.parametrize("masked", [False, True])
def test_results_do_not_depend_on_the_order_of_threads(emulated, emulator, masked):
    inputs = emulated.kronecker_inputs(p=13, n=70, h=1, dtype=torch.bfloat16)
    runs = []
    for emulator.seed in (0, 100, 200):
        runs.append(emulated.run(kronecker_attention, inputs, mask=star(70) if masked else None))
    assert all(torch.equal(run[name], runs[0][name]) for run in runs[1:] for name in run)
