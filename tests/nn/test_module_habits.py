"""The layers as citizens of torch.nn: moving, saving, copying, compiling."""

import copy
import io
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from tests.nn.helpers import NODES, allowed_pairs, make_input, make_layer, make_mask, output_and_gradients

every_layer = pytest.mark.parametrize("kind", ["kronecker", "spatial", "temporal"])
masked_layers = pytest.mark.parametrize("kind", ["kronecker", "spatial"])


@every_layer
@pytest.mark.parametrize("shape", [(0, 5, 7), (2, 1, 7), (2, 5, 1), (1, 13, 20)])
def test_any_batch_steps_and_nodes(kind, shape):
    layer = make_layer(kind)
    results = output_and_gradients(layer, make_input(*shape), layer.parameters())
    assert results[0].shape == make_input(*shape).shape
    assert all(result.isfinite().all() for result in results)


@every_layer
def test_input_stored_by_node_gives_the_same(kind):
    layer, x = make_layer(kind, make_mask()), make_input()
    by_node = x.transpose(1, 2).contiguous().transpose(1, 2)
    assert_close(*(output_and_gradients(layer, given, layer.parameters()) for given in (x, by_node)))


@every_layer
def test_autocast(kind):
    layer = make_layer(kind, make_mask())
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(make_input())
    output.sum().backward()
    expected = layer(make_input())
    assert output.dtype == torch.bfloat16
    assert (output - expected).abs().max() < 4 * torch.finfo(torch.bfloat16).eps * expected.abs().max()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


@every_layer
def test_compiles_as_one_graph_and_exports(kind):
    layer = make_layer(kind, make_mask()).eval()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (make_input(), make_input(3, 4)):
        assert_close(*(output_and_gradients(form, x, layer.parameters()) for form in (compiled, layer)))
    assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))


@every_layer
def test_built_on_meta_then_materialised(kind):
    mask = make_mask()
    with torch.device("meta"):
        layer = make_layer(kind, mask, dtype=torch.float64)
    layer.to_empty(device="cpu").reset_parameters()
    real = make_layer(kind, mask, dtype=torch.float64)
    real.load_state_dict(dict(layer.named_parameters()), strict=False)
    assert_close(layer(make_input().double()), real(make_input().double()))


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@masked_layers
@pytest.mark.parametrize(
    "change",
    [
        nn.Module.half,
        lambda layer: layer.type(torch.float64),
        lambda layer: layer.to_empty(device="cpu"),
        lambda layer: layer.to("meta").to_empty(device="cpu"),
        copy.deepcopy,
        saved_and_loaded,
    ],
)
def test_the_mask_survives(kind, change):
    assert torch.equal(change(make_layer(kind, make_mask())).mask.to_dense(), allowed_pairs())


@masked_layers
@pytest.mark.parametrize("own", [None, 9])
def test_a_saved_mask_replaces_the_modules(kind, own):
    saved = nn.Sequential(make_layer(kind, make_mask()))
    loaded = nn.Sequential(make_layer(kind, own and make_mask(own, seed=3), device="meta"))
    state = saved.state_dict()
    loaded.load_state_dict(state, assign=True)
    state["0.mask_edge_index"].fill_(10**6)  # neither module shares memory with the state dict's edges
    assert torch.equal(loaded[0].mask.to_dense(), allowed_pairs())
    assert torch.equal(loaded(make_input()), saved(make_input()))


@masked_layers
def test_a_state_dict_without_a_mask_keeps_the_modules(kind):
    layer = make_layer(kind, make_mask())
    layer.load_state_dict(make_layer(kind).state_dict())
    assert torch.equal(layer.mask.to_dense(), allowed_pairs())
    assert f"{NODES} nodes" in repr(layer)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mask_edge_index", torch.tensor([[0], [NODES]])),
        ("mask_edge_index", torch.tensor([[-1], [0]])),
        ("mask_edge_index", torch.zeros(2, 3)),
        ("mask_edge_index", torch.zeros(3, dtype=torch.int64)),
        ("mask_edge_index", torch.zeros(2, 3, dtype=torch.int64, device="meta")),
        ("mask_edge_index", None),
        ("mask_num_nodes", torch.tensor(2)),
        ("mask_num_nodes", torch.tensor(7.0)),
        ("mask_num_nodes", torch.tensor(2**40)),
        ("mask_num_nodes", None),
    ],
)
def test_a_bad_saved_mask_is_refused(key, value):
    layer = make_layer("spatial", make_mask())
    with pytest.raises(RuntimeError, match="not a valid mask"):
        layer.load_state_dict(layer.state_dict() | {key: value}, strict=False)
    assert torch.equal(layer.mask.to_dense(), allowed_pairs())


@every_layer
def test_a_state_dict_of_release_0_1_loads_and_gives_what_it_did(kind):
    stored = load_file(Path(__file__).with_name("stored_layers.safetensors"))  # never regenerate it
    state = {key.removeprefix(f"{kind}."): tensor for key, tensor in stored.items() if key.startswith(kind)}
    layer = make_layer(kind).eval()
    layer.load_state_dict(state)
    assert_close(layer(stored["x"]), stored[f"output.{kind}"])
    assert layer.state_dict().keys() == state.keys()
