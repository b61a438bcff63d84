"""A call's own mask, absent nodes, edge bias, dropout and causal time."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.nn.helpers import HEADS, NODES, WIDTH, allowed_pairs, make_input, make_layer, make_mask, output_and_gradients
from weaver import SpatialMask
from weaver_kernels import SCORES

PRESENT = torch.tensor([[1, 0, 1, 1, 0, 1, 0], [0, 1, 1, 1, 1, 1, 0]]).bool()
NAN = float("nan")


def as_given(dense_bias, allowed):
    """(..., H, N, N) as a layer takes it."""
    return dense_bias if allowed is None else dense_bias[..., allowed].mT


def randomised(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    return layer


@pytest.mark.parametrize("kind", ["kronecker", "spatial"])
@pytest.mark.parametrize("own", [None, 9])
def test_a_calls_mask_stands_in_for_the_layers(kind, own):
    layer = make_layer(kind, own and make_mask(own))
    assert torch.equal(layer(make_input(), mask=make_mask()), make_layer(kind, make_mask())(make_input()))
    assert (layer.mask and layer.mask.num_nodes) == own


@pytest.mark.parametrize("score", [*SCORES, "spatial"])
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("biased", [None, "shared", "per item"])
def test_padding_changes_no_result_and_no_gradient(score, masked, biased):
    coded = score != "spatial"
    layer = randomised(make_layer("kronecker", score=score, code_dim=2) if coded else make_layer("spatial"))
    allowed = allowed_pairs() if masked else None
    x, step_code, node_code = make_input(), torch.randn(5, 2), torch.randn(2, NODES, 2)
    bias = torch.randn(2 if biased == "per item" else 1, HEADS, NODES, NODES, requires_grad=True)
    trained = [*layer.parameters(), *([bias] if biased else [])]

    def call(x, node_code, allowed, bias, present):
        mask = None if allowed is None else SpatialMask.from_dense(allowed)
        bias = as_given(bias, allowed) if biased else None
        return layer(x, *([step_code, node_code] if coded else []), mask=mask, present=present, edge_bias=bias)

    def padded(x):
        real = PRESENT if biased == "per item" else PRESENT.any(0, keepdim=True)
        dirty_bias = bias.where(real[:, None, :, None] & real[:, None, None, :], NAN)
        dirty_x = x + torch.where(PRESENT, 0, NAN)[:, None, :, None]
        return call(dirty_x, node_code.where(PRESENT[..., None], NAN), allowed, dirty_bias, PRESENT)

    def one_by_one(x):
        out = torch.zeros_like(x)
        for item, real in enumerate(PRESENT):
            pairs = None if allowed is None else allowed[real][:, real]
            own_bias = bias[item % len(bias)][:, real][:, :, real]
            out[item, :, real] = call(x[[item]][:, :, real], node_code[item, real], pairs, own_bias, None)[0]
        return out

    layer.double()
    x, step_code, node_code, bias.data = x.double(), step_code.double(), node_code.double(), bias.data.double()
    expected = output_and_gradients(one_by_one, x, trained)
    assert_close(output_and_gradients(padded, x, trained), expected)
    layer.float()  # on the kernels
    x, step_code, node_code, bias.data = x.float(), step_code.float(), node_code.float(), bias.data.float()
    for found, exact in zip(output_and_gradients(padded, x, trained), expected, strict=True):
        assert (found - exact).abs().max() <= 1e-5 * (1 + exact.abs().max())


@pytest.mark.parametrize("training", [True, False])
def test_padding_stays_out_of_batch_norm(training):
    layer = randomised(make_layer("temporal")).train(training)
    unpadded = copy.deepcopy(layer)

    def padded(x):
        return layer(x + torch.where(PRESENT, 0, NAN)[:, None, :, None], present=PRESENT)

    def real_nodes_only(x):
        out = torch.zeros_like(x).transpose(1, 2)
        out[PRESENT] = unpadded(x.transpose(1, 2)[PRESENT][:, :, None])[:, :, 0]
        return out.transpose(1, 2)

    assert_close(
        output_and_gradients(padded, make_input(), layer.parameters()),
        output_and_gradients(real_nodes_only, make_input(), unpadded.parameters()),
    )
    assert_close(layer.state_dict(), unpadded.state_dict())


@pytest.mark.parametrize("kind", ["kronecker", "spatial", "temporal"])
@pytest.mark.parametrize("items", [1, 2])
def test_an_item_may_have_no_node(kind, items):
    layer, present = make_layer(kind, make_mask()), PRESENT.clone()
    present[:items] = False
    results = output_and_gradients(lambda x: layer(x, present=present), make_input(), layer.parameters())
    assert not results[0][0].any()
    assert all(tensor.isfinite().all() for tensor in [*results, *layer.state_dict().values()])


@pytest.mark.parametrize("masked", [True, False])
def test_the_spatial_layers_bias_is_torchs_float_mask(masked):
    ours, theirs = make_layer("spatial"), nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
    theirs.load_state_dict(ours.state_dict())
    bias, allowed = torch.randn(2, HEADS, NODES, NODES, requires_grad=True), allowed_pairs() if masked else None

    def dense(x):
        logits = bias.where(allowed, -torch.inf) if masked else bias
        slices = x.flatten(0, 1)
        return theirs(slices, slices, slices, attn_mask=logits.repeat_interleave(5, 0).flatten(0, 1))[0].view_as(x)

    def fused(x):
        return ours(x, mask=make_mask() if masked else None, edge_bias=as_given(bias, allowed))

    assert_close(*(output_and_gradients(form, make_input(), [bias]) for form in (fused, dense)))


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("masked", [True, False])
def test_the_kronecker_layers_bias_joins_its_spatial_graph(score, masked):
    layer, x = make_layer("kronecker", make_mask() if masked else None, score=score), make_input()
    bias, allowed = torch.randn(HEADS, NODES, NODES), allowed_pairs() if masked else None
    temporal, plain = layer.factor_maps(x)
    spatial = (plain.log() + bias).softmax(-1) if score == "softmax" else plain + (bias * allowed if masked else bias)
    v = layer.v_proj(x).unflatten(-1, (HEADS, -1))
    heads = layer.output_scale(5, NODES) * torch.einsum("bhij,bhmn,bjnhd->bimhd", temporal, spatial, v)
    edge_bias, rows = as_given(bias, allowed), torch.tensor([4, 0, 4])
    assert_close(layer(x, edge_bias=edge_bias), layer.out_proj(heads.flatten(-2)))
    assert_close(layer.factor_maps(x, edge_bias=edge_bias)[1], spatial)
    assert_close(layer.factor_maps(x, edge_bias=edge_bias, nodes=rows)[1], spatial[:, :, rows])


def test_causal_time_is_a_mask_of_steps_and_a_bias():
    causal, plain, x = make_layer("temporal", causal=True).eval(), make_layer("temporal").eval(), make_input()
    earlier = torch.ones(5, 5).tril().bool()
    assert_close(causal(x)[:, :3], causal(x[:, :3]))
    assert_close(plain(x, mask=SpatialMask.from_dense(earlier)), causal(x))
    assert_close(plain(x, edge_bias=earlier.float().log().expand(HEADS, 5, 5)), causal(x))


@pytest.mark.parametrize("kind", ["spatial", "temporal"])
def test_dropout_acts_in_training_and_keeps_the_mean(kind):
    layer, plain = (make_layer(kind, make_mask(), dropout=dropout) for dropout in (0.3, 0.0))
    x, draws = make_input(batch=1), 2000
    assert torch.equal(layer.eval()(x), plain.eval()(x))
    noise = layer.train()(x.expand(draws, -1, -1, -1)) - plain.train()(x)
    assert noise.std(0).min() > 0.01
    assert (noise.mean(0).abs() < 5 * noise.std(0) / draws**0.5).all()
    assert torch.equal(make_layer(kind, dropout=1.0)(x), layer.out_proj.bias.expand_as(x))


@pytest.mark.parametrize("kind", ["kronecker", "spatial", "temporal"])
@pytest.mark.parametrize(
    ("argument", "error"),
    [
        ({"present": PRESENT.float()}, TypeError),
        ({"present": PRESENT[0]}, ValueError),
        ({"mask": allowed_pairs()}, TypeError),
        ({"mask": make_mask(9)}, ValueError),
        ({"edge_bias": torch.zeros(NODES, NODES)}, ValueError),
        ({"edge_bias": torch.zeros(3, HEADS, NODES, NODES)}, ValueError),
    ],
)
def test_a_wrong_argument_is_named(kind, argument, error):
    with pytest.raises(error, match=next(iter(argument))):
        make_layer(kind)(make_input(), **argument)
