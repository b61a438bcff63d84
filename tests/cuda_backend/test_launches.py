"""Launches, grids and memory, mostly at sizes too large to emulate: launches are checked, but no kernel runs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.contract.harness import every_dtype
from tests.cuda_backend.calls import described
from weaver import kronecker_attention, masked_attention, tanimoto_scores, use_backend
from weaver_kernels.backends import cuda, native
from weaver_kernels.backends.cuda_offline import STREAM, counting
from weaver_kernels.backends.interface import Tensors


@pytest.fixture(autouse=True)
def without_running_kernels(emulator):
    emulator.skip_kernels = True


def placeholders(call):
    return Tensors._make(None if x is None else torch.empty(1) for x in call.layouts)


def launch(call):
    """The forward pass, on addresses that no kernel reads."""
    cuda.plan(call, cuda.configure(call)).forward(placeholders(call))


class TorchCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


@every_dtype
@pytest.mark.parametrize("density", [None, 0.1])
@pytest.mark.parametrize("d", [16, 19])
def test_kronecker_tanimoto_takes_six_launches_and_no_torch_kernel(emulated, emulator, d, density, dtype):
    inputs = emulated.kronecker_inputs(b=2, p=12, n=207, h=8, d=d, dtype=dtype)
    emulated.run(kronecker_attention, inputs, mask=emulated.mask(207, density), scale=0.1, causal=True)
    assert (emulator.launches, emulator.stream) == (6, STREAM)

    call = described("kronecker_attention", d=d, dtype=dtype, edges=density and 30)
    passes, tensors = cuda.plan(call, cuda.configure(call)), placeholders(call)
    with TorchCalls() as calls:
        passes.forward(tensors), passes.backward(tensors)
    assert calls.names == {"empty"}


def test_masked_attention_takes_three_launches(emulated, emulator):
    emulated.run(masked_attention, emulated.attention_inputs(d=19), mask=emulated.mask(21, 0.1))
    assert emulator.launches == 3


def test_counting_names_each_launch_and_makes_none(emulated, emulator):
    with counting() as launches:
        emulated.run(kronecker_attention, emulated.kronecker_inputs())
    forward, backward = launches[:2], launches[2:]
    assert forward == ["prepare_operands", "apply_scores"]
    assert backward == ["prepare_operands", "attention_gradients", "value_gradients", "factor_gradients"]
    assert emulator.launches == 0


def test_a_gradient_that_nobody_needs_takes_no_blocks(emulator):
    few, many = torch.zeros(16, 8, requires_grad=True), torch.zeros(64_000, 8)
    for pair in ((few, many), (many, few)):
        with use_backend("cuda"):
            out = tanimoto_scores(*pair)
        out.backward(torch.empty_like(out))
        assert emulator.last_blocks == 1


@pytest.mark.parametrize("steps", [12, 512])
@pytest.mark.parametrize("nodes", [2000, 100_000])
@pytest.mark.parametrize("edges", [None, 5000])
def test_scratch_memory_is_linear_in_the_nodes(steps, nodes, edges):
    call = described("kronecker_attention", p=steps, n=nodes, d=19, edges=edges)
    # u, d_u and a copy of d_out; a float32 (steps, steps) per 192 columns; and the padded q and k.
    expected = call.layouts.v.nbytes * (3 + 2 * steps / 192 + (0 if edges else 2 * 40 / (19 * steps)))
    assert cuda.schedule(call, backward=True).scratch_bytes == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("op", ["kronecker_attention", "masked_attention", "tanimoto_scores"])
def test_the_configuration_follows_neither_batch_nor_nodes(op):
    sizes = [(1, 208), (2, 40), (64, 8600)]
    assert len({cuda.configure(described(op, b=b, n=n)) for b, n in sizes}) == 1


@pytest.mark.parametrize(("d", "aligned", "packet"), [(16, True, 8), (38, True, 2), (19, True, 1), (16, False, 1)])
def test_the_configuration_names_the_instances_that_alignment_allows(d, aligned, packet):
    kernels = cuda.configure(described("masked_attention", d=d, aligned=aligned)).kernels
    assert kernels == tuple(f"gather_softmax{part}<{packet}>" for part in ("", "_query_gradients", "_key_gradients"))


def test_more_slices_than_a_second_grid_axis_would_hold(emulator):
    launch(described("tanimoto_scores", b=30, s=10_000, n=12, d=2))
    assert emulator.last_blocks == 300_000

    launch(described("masked_attention", b=30_000, s=1000, n=12, d=38))
    assert emulator.last_blocks == 30_000 * 1000 * 12 * 4 // 16  # teams of 8 lanes; the threads number over 2^32


def test_a_launch_that_fails_is_an_error(emulator):
    with pytest.raises(RuntimeError, match="could not be launched: it covers grids of up to"):
        launch(described("masked_attention", b=2**20, s=2**20))
    assert emulator.launches == 0


@every_dtype
def test_the_widest_blocks_fit_99_kb_of_shared_memory(emulated, emulator, dtype):
    emulated.run(kronecker_attention, emulated.kronecker_inputs(b=32, p=1, n=192, h=4, d=64, dv=1, dtype=dtype))
    assert 80 * 1024 < emulator.most_shared_bytes <= 99 * 1024


def test_the_callers_device_is_made_current(emulator):
    call = described("masked_attention")
    problem, addresses = native.problem(call, backward=False), native.addresses(placeholders(call))
    assert cuda.library().weaver_cuda_run(problem, addresses, True, None, 3, None) is None
    assert emulator.device == 3
