"""Grids, shared memory and scratch memory at sizes too large to emulate: launches are checked, but no kernel runs."""

import pytest
import torch

from tests.contract.harness import every_dtype
from tests.cuda_backend.emulation import STREAM
from weaver import SpatialMask, kronecker_attention, masked_attention
from weaver_kernels.backends import cuda, native
from weaver_kernels.backends.interface import Attention, Gradients, Outputs, Scores


@pytest.fixture(autouse=True)
def without_running_kernels(emulator):
    emulator.skip_kernels = True


def hollow(*shape, dtype=torch.bfloat16):
    """Any shape, in the memory of one row."""
    return torch.zeros(shape[-1], dtype=dtype).expand(shape)


def kronecker_backward(steps, nodes, mask):
    q, v = hollow(2, 1, nodes, 4, 19), hollow(2, 1, steps, nodes, 4, 19)
    temporal = hollow(2, 4, steps, steps, dtype=torch.float32)
    call = Attention(q, q, v, temporal, mask, "tanimoto", 1.0, 1e-6)
    return native.attention_problem(call, Outputs(v, temporal), v, Gradients(q, q, v, temporal)), v.numel() * v.itemsize


@pytest.mark.parametrize("steps", [12, 512])
@pytest.mark.parametrize("nodes", [200, 100_000])
@pytest.mark.parametrize("masked", [False, True])
def test_scratch_memory_is_linear_in_the_nodes(steps, nodes, masked):
    mask = SpatialMask.from_neighbors(torch.arange(nodes)[:, None]) if masked else None
    problem, value_bytes = kronecker_backward(steps, nodes, mask)
    # u, d_u and a copy of d_out; a float32 (steps, steps) per 192 columns; and the padded q and k.
    expected = value_bytes * (3 + 2 * steps / 192 + (0 if masked else 2 * 40 / (19 * steps)))
    assert cuda.library().weaver_cuda_scratch_bytes(problem) == pytest.approx(expected, rel=0.03)


def test_more_slices_than_a_second_grid_axis_would_hold(emulator):
    q = hollow(300, 1000, 12, 2)
    cuda.scores_forward(Scores(q, q, 1e-6), hollow(300, 1000, 12, 12))
    assert emulator.most_blocks >= 300_000

    q, v = hollow(30_000, 1000, 12, 4, 38), hollow(30_000, 1000, 1, 12, 4, 38)
    cuda.attention_forward(Attention(q, q, v, None, None, "softmax", 1.0, 0.0), Outputs(v, q))
    assert emulator.most_blocks == 30_000 * 1000 * 12 * 4 // 16  # teams of 8 lanes; the threads number over 2^32


def test_a_grid_past_its_limit_is_an_error(emulator):
    q, v = hollow(2**20, 2**20, 12, 1, 8), hollow(2**20, 2**20, 1, 12, 1, 8)
    with pytest.raises(RuntimeError, match="could not be launched: invalid configuration"):
        cuda.attention_forward(Attention(q, q, v, None, None, "softmax", 1.0, 0.0), Outputs(v, q))
    assert emulator.launches == 0


def test_more_nodes_than_32_bits_count_is_an_error(emulator):
    q, k = hollow(1, 1, 1, 1), hollow(1, 1, 2**32 + 1, 1)
    with pytest.raises(RuntimeError, match="at most 1,000,000,000 nodes"):
        cuda.scores_backward(Scores(q, k, 1e-6), q, q, k)
    assert emulator.launches == 0


@every_dtype
def test_the_widest_blocks_fit_99_kb_of_shared_memory(emulated, emulator, dtype):
    emulated.run(kronecker_attention, emulated.kronecker_inputs(b=32, p=1, n=192, h=4, d=64, dv=1, dtype=dtype))
    assert 80 * 1024 < emulator.most_shared_bytes <= 99 * 1024


def test_masked_attention_takes_three_launches_on_the_callers_stream(emulated, emulator):
    emulated.run(masked_attention, emulated.attention_inputs(d=19), mask=emulated.mask(21, 0.1))
    assert (emulator.launches, emulator.stream) == (3, STREAM)


def test_the_callers_device_is_made_current(emulator):
    problem, _ = kronecker_backward(12, 20, None)
    assert cuda.library().weaver_cuda_run(problem, None, 3, None) is None
    assert emulator.device == 3
