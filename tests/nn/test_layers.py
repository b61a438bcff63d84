"""What each layer computes."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.nn.helpers import HEADS, NODES, WIDTH, allowed_pairs, make_input, make_layer, make_mask, output_and_gradients
from weaver import SpatialMask
from weaver.nn import KroneckerAttention, MaskedSpatialAttention, TemporalContextAttention
from weaver_kernels import SCORES


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("masked", [True, False])
def test_spatial_layer_matches_multihead_attention(bias, masked):
    torch.manual_seed(0)
    theirs = nn.MultiheadAttention(WIDTH, HEADS, bias=bias, batch_first=True)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.3)
    ours = MaskedSpatialAttention(WIDTH, HEADS, make_mask() if masked else None, bias=bias)
    ours.load_state_dict(theirs.state_dict())

    def dense(x):
        slices = x.flatten(0, 1)
        return theirs(slices, slices, slices, attn_mask=~allowed_pairs() if masked else None)[0].view_as(x)

    assert_close(
        output_and_gradients(ours, make_input(), ours.parameters()),
        output_and_gradients(dense, make_input(), theirs.parameters()),
    )


@pytest.mark.parametrize("kind", ["spatial", "kronecker"])
def test_a_node_ignores_masked_out_nodes(kind):
    layer, x = make_layer(kind, make_mask()), make_input()
    for node in range(NODES):
        # Kronecker's temporal graph reads the mean over all nodes, so the change keeps that mean.
        hidden = ~allowed_pairs()[node]
        change = torch.randn_like(x[:, :, hidden])
        changed = x.clone()
        changed[:, :, hidden] += change - change.mean(2, keepdim=True)
        assert_close(layer(changed)[:, :, node], layer(x)[:, :, node])
        assert not torch.allclose(layer(changed)[:, :, hidden], layer(x)[:, :, hidden])


@pytest.mark.parametrize("kernel_size", [1, 2, 3, 7])
def test_the_convolution_is_causal(kernel_size):
    layer, x = make_layer("temporal", kernel_size=kernel_size).eval(), make_input(steps=6)
    changed = x.clone()
    changed[:, 2] += 1
    for before, after in zip(layer.queries_and_keys(x), layer.queries_and_keys(changed), strict=True):
        moved = (before != after).transpose(0, 1).flatten(1).any(1)
        assert moved.tolist() == [2 <= step < 2 + kernel_size for step in range(6)]


def test_temporal_layer_matches_its_formula():
    layer = make_layer("temporal")

    def by_node(x):
        batch, _, nodes, _ = x.shape
        series = x.transpose(1, 2).flatten(0, 1)  # (B * N, P, E)
        context = nn.functional.conv1d(nn.functional.pad(series.mT, (2, 0)), layer.qk_conv.weight[..., 0])
        context = nn.functional.batch_norm(context, None, None, layer.qk_norm.weight, layer.qk_norm.bias, training=True)
        q, k, v = (
            t.unflatten(-1, (HEADS, -1)).transpose(1, 2) for t in (*context.mT.chunk(2, -1), layer.v_proj(series))
        )
        heads = nn.functional.scaled_dot_product_attention(q, k, v)
        return layer.out_proj(heads.transpose(1, 2).flatten(2)).unflatten(0, (batch, nodes)).transpose(1, 2)

    assert_close(
        output_and_gradients(layer, make_input(), layer.parameters()),
        output_and_gradients(by_node, make_input(), layer.parameters()),
    )


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("masked", [True, False])
def test_factor_maps_are_the_graphs_that_the_layer_applies(score, masked):
    layer, x = (
        make_layer("kronecker", make_mask() if masked else None, score=score, key_dim=5, code_dim=2),
        make_input(),
    )
    codes = torch.randn(5, 2), torch.randn(2, NODES, 2)
    temporal, spatial = layer.factor_maps(x, *codes)
    neighbors = allowed_pairs().sum().item() / NODES if masked else NODES
    scale = 1 if score == "softmax" else (5 * neighbors) ** -0.5
    heads = scale * torch.einsum(
        "bhij,bhmn,bjnhd->bimhd", temporal, spatial, layer.v_proj(x).unflatten(-1, (HEADS, -1))
    )
    assert_close(layer(x, *codes), layer.out_proj(heads.flatten(-2)))
    rows = torch.tensor([4, 0])
    assert_close(layer.factor_maps(x, *codes, nodes=rows)[1], spatial[:, :, rows])


def test_self_edges_start_at_one():
    for graph in make_layer("kronecker").factor_maps(make_input()):
        diagonal = graph.diagonal(dim1=-2, dim2=-1)
        assert_close(diagonal, torch.ones_like(diagonal), atol=1e-2, rtol=0)  # eps against the small |q|^2 of a mean


@pytest.mark.parametrize("kind", ["spatial", "kronecker"])
def test_a_mask_without_edges_gives_zeros(kind):
    mask = SpatialMask.from_dense(torch.zeros(NODES, NODES, dtype=torch.bool))
    assert not make_layer(kind, mask)(make_input()).any()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: KroneckerAttention(10, 3), ValueError, "divisible"),
        (lambda: KroneckerAttention(12, 0), ValueError, "num_heads"),
        (lambda: KroneckerAttention(12, 3, score="jaccard"), ValueError, "score"),
        (lambda: KroneckerAttention(12, 3, code_dim=2)(make_input()), ValueError, "step_code"),
        (lambda: KroneckerAttention(12, 3).factor_maps(make_input(), nodes=torch.tensor([7])), ValueError, "nodes"),
        (lambda: MaskedSpatialAttention(12, 3, allowed_pairs()), TypeError, "SpatialMask"),
        (lambda: MaskedSpatialAttention(12, 3, make_mask(9))(make_input()), ValueError, "mask"),
        (lambda: TemporalContextAttention(12, 3, 0), ValueError, "kernel_size"),
        (lambda: TemporalContextAttention(6, 3)(make_input()), ValueError, "x must be"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize(("bias", "batch"), [(True, 3), (False, 4), (True, 16)])
def test_a_large_projection_is_still_a_linear_map(bias, batch):
    """From this size on, some processors take it to another library."""
    projection = KroneckerAttention(128, 4, bias=bias).v_proj
    for parameter in projection.parameters():
        nn.init.normal_(parameter, std=0.1)
    x, exact = torch.randn(batch, 7, 201, 128), copy.deepcopy(projection).double()
    found = output_and_gradients(projection, x, projection.parameters())
    for ours, theirs in zip(found, output_and_gradients(exact, x.double(), exact.parameters()), strict=True):
        assert (ours - theirs).abs().max() < torch.finfo().eps * (batch * 7 * 201) ** 0.5 * theirs.abs().max()
