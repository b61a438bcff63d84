"""Paths through the kernels that the contract suite's shapes do not reach."""

import pytest
import torch

from tests.contract.harness import every_dtype
from weaver import SpatialMask, kronecker_attention, masked_attention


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


def test_blocks_of_six_warps(emulated, emulator):
    inputs = emulated.kronecker_inputs(b=64, h=4, p=1, n=3, nq=81, d=2, dtype=torch.bfloat16)
    emulated.check(kronecker_attention, inputs)
    assert emulator.most_threads == 6 * 32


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
