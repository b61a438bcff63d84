"""The ops under checkpointing, `torch.func`, higher derivatives and the FLOP counter."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, vmap
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.contract.harness import Harness
from weaver import kronecker_attention, masked_attention, tanimoto_scores, use_backend

harness = Harness("cpu", "cpu")
mask = harness.mask(9, 0.3)
edge_bias = harness.bias((), 2, mask, 9, 9)
OPS = {  # each of x (B,P,9,2,D)
    "kronecker": lambda x: kronecker_attention(x[:, :, 0], x[:, :, 1], x[:, 0], x[:, 1], x),
    "cosine": lambda x: kronecker_attention(x[:, :, 0], x[:, :, 1], x[:, 0], x[:, 1], x, score="cosine"),
    "masked": lambda x: masked_attention(x, x.flip(-1), x, mask, bias=edge_bias.to(x) * x.mean()),
    "weights": lambda x: masked_attention(x[0, 0], x[0, 1], x[1, 0], causal=True, return_weights=True)[1],
    "scores": lambda x: tanimoto_scores(x, x[0].flip(-1)),
}
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def loss_of(op):
    return lambda x: op(x).sin().sum()


def gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x), x)[0]


def expected_gradient(op, x):
    return gradient(loss_of(op), x.double()).float()  # float64 takes the `torch` backend


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@every_op
@pytest.mark.parametrize(("forward", "backward"), [("torch", "auto"), ("reference", "auto"), ("auto", "torch")])
def test_a_checkpoint_is_recomputed_under_another_backend(op, forward, backward):
    x = harness.randn(2, 3, 9, 2, 4).requires_grad_()
    with use_backend(forward):
        loss = checkpoint(loss_of(op), x, use_reentrant=False)
    with use_backend(backward):
        loss.backward()
    assert_close(x.grad, expected_gradient(op, x))


@every_op
def test_saved_tensors_that_come_back_in_another_layout(op):
    x = harness.randn(2, 3, 9, 2, 4, layout="permuted").requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().contiguous(), lambda saved: saved):
        loss = loss_of(op)(x)
    loss.backward()
    assert_close(x.grad, expected_gradient(op, x))


@every_op
def test_a_vectorised_jacobian(op):
    x = harness.randn(2, 3, 9, 2, 4)
    slopes = torch.autograd.functional.jacobian(lambda x: loss_of(op)(x) * torch.tensor([1, -2]), x, vectorize=True)
    assert_close(slopes, torch.stack([expected_gradient(op, x), -2 * expected_gradient(op, x)]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same_weights_again(reentrant):
    loss, x = loss_of(lambda x: masked_attention(x, x, x, dropout=0.5)), harness.randn(9, 2, 4).requires_grad_()
    torch.manual_seed(0)
    checkpoint(loss, x, use_reentrant=reentrant).backward()
    torch.manual_seed(0)
    assert_close(x.grad, gradient(loss, x.double()).float())


@every_op
def test_grad_and_vmap_run_on_the_kernels(op):
    samples = harness.randn(2, 3, 9, 5, 2, 4)
    expected = torch.stack([expected_gradient(op, x) for x in samples.unbind(3)], 3)
    with use_backend("cpu"):
        assert_close(grad(loss_of(op))(samples[:, :, :, 0]), expected[:, :, :, 0])
        assert_close(vmap(grad(loss_of(op)), 3, 3)(samples), expected)
        assert_close(gradient(lambda x: vmap(loss_of(op), 3)(x).sum(), samples), expected)


def test_per_sample_gradients_of_a_shared_bias():
    def loss(bias, x):
        return masked_attention(x, x, x, mask, bias=bias).sin().sum()

    samples = harness.randn(5, 3, 9, 2, 4)
    expected = [gradient(lambda bias, x=x: loss(bias, x.double()), edge_bias) for x in samples]
    assert_close(vmap(grad(loss), (None, 0))(edge_bias, samples), torch.stack(expected))


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_dropout_under_vmap_follows_its_randomness(randomness):
    x = harness.randn(9, 2, 4).expand(2, 9, 2, 4)
    first, second = vmap(grad(loss_of(lambda x: masked_attention(x, x, x, dropout=0.5))), randomness=randomness)(x)
    assert torch.equal(first, second) == (randomness == "same")


@every_op
def test_second_derivatives_of_an_eager_call(op):
    def curvature(x):
        return torch.autograd.grad(op(x).sin().mean(), x, create_graph=True)[0].square().sum()

    x = harness.randn(2, 3, 9, 2, 4)
    assert_close(gradient(curvature, x), gradient(curvature, x.double()).float())


@every_op
def test_derivatives_that_the_kernels_lack_raise_and_work_on_torch(op):
    x = harness.randn(2, 3, 9, 2, 4)
    with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
        op(forward_ad.make_dual(x, torch.ones_like(x)))
    with pytest.raises(NotImplementedError):
        torch.func.jvp(op, (x,), (torch.ones_like(x),))
    with pytest.raises(NotImplementedError, match="no second"):
        grad(lambda x: grad(loss_of(op))(x).sum())(x)
    with use_backend("torch"):
        slope = torch.func.jvp(loss_of(op), (x,), (torch.ones_like(x),))[1]
    assert_close(slope, expected_gradient(op, x).sum())


def flops(op, inputs, backend, **options):
    with FlopCounterMode(display=False) as counter, use_backend(backend):
        op(**inputs, **options)
    return counter.get_total_flops()


def test_flops_are_those_that_torch_counts_for_the_products():
    kronecker, attention = harness.kronecker_inputs(b=2, pq=4, nq=5, dt=3, dv=7), harness.attention_inputs(nq=5, dv=7)
    scores = {"q": harness.randn(3, 5, 4), "k": harness.randn(3, 7, 4)}
    for op, inputs in [(kronecker_attention, kronecker), (masked_attention, attention), (tanimoto_scores, scores)]:
        assert flops(op, inputs, "auto") == flops(op, inputs, "torch") > 0


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_flops_follow_a_masks_edges_in_both_passes(device):
    x = torch.zeros(3, 9, 2, 4, device=device, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        masked_attention(x, x, x, mask).sum().backward()
    assert counter.get_total_flops() == (2 + 5) * 2 * 3 * 2 * mask.num_edges * 4


def test_broadcast_scores_expand_nothing():
    q, k = harness.randn(64, 1, 256).requires_grad_(), harness.randn(100, 256).requires_grad_()
    with profile(profile_memory=True) as run:
        tanimoto_scores(q, k).sum().backward()
    assert max(event.cpu_memory_usage for event in run.events()) <= q.nbytes + k.nbytes + 2 * 64 * 100 * 4
