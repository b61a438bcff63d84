"""The layers and models under torch's own tools: checkpointing, FLOP counting, torch.func, meta tensors and ONNX."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.models.helpers import make_model, make_window
from tests.nn.helpers import HEADS, NODES, WIDTH, make_input, make_layer, make_mask, output_and_gradients, run_as_onnx
from weaver import use_backend

every_layer = pytest.mark.parametrize("kind", ["kronecker", "spatial", "temporal"])
PRESENT = torch.arange(NODES) < torch.tensor([[4], [NODES]])


def call_options(kind):
    shape = (HEADS, 5, 5) if kind == "temporal" else (make_mask().num_edges, HEADS)
    return {"present": PRESENT, "edge_bias": torch.randn(shape, generator=torch.Generator().manual_seed(3))}


@every_layer
@pytest.mark.parametrize("backend", ["torch", "reference"])
def test_a_checkpoints_backward_may_run_outside_use_backend(kind, backend):
    layer = make_layer(kind, make_mask(), **({} if kind == "kronecker" else {"dropout": 0.3}))

    def run(x, checkpointed):
        torch.manual_seed(1)
        with use_backend(backend):
            return checkpoint(layer, x, use_reentrant=False) if checkpointed else layer(x)

    assert_close(
        output_and_gradients(lambda x: run(x, True), make_input(), layer.parameters()),
        output_and_gradients(lambda x: run(x, False), make_input(), layer.parameters()),
    )


@pytest.mark.parametrize("masked", [True, False])
def test_the_flop_count_includes_attention(masked):
    layer, x = make_layer("spatial", make_mask() if masked else None), make_input()
    with FlopCounterMode(display=False) as counter:
        layer(x)
    pairs = make_mask().num_edges if masked else NODES**2
    projections, attention = 4 * NODES * WIDTH**2, 2 * pairs * WIDTH  # multiply-adds in each of 2 x 5 slices
    assert counter.get_total_flops() == 2 * (2 * 5) * (projections + attention)


@every_layer
def test_per_sample_gradients(kind):
    layer, x = make_layer(kind, make_mask()).eval(), make_input(batch=3)

    def loss(parameters, sample):
        return torch.func.functional_call(layer, parameters, sample[None]).square().sum()

    found = torch.vmap(torch.func.grad(loss), (None, 0))(dict(layer.named_parameters()), x)
    for item, sample in enumerate(x):
        expected = torch.autograd.grad(layer(sample[None]).square().sum(), list(layer.parameters()))
        assert_close(tuple(gradients[item] for gradients in found.values()), expected)


@every_layer
def test_a_meta_layer_gives_shapes_and_keeps_its_mask(kind):
    layer, x = make_layer(kind, make_mask(), device="meta").eval(), make_input().to("meta").requires_grad_()
    output = layer(x, **{name: tensor.to("meta") for name, tensor in call_options(kind).items()})
    output.sum().backward()
    assert output.is_meta
    assert output.shape == x.grad.shape == x.shape
    assert kind == "temporal" or layer.mask.device.type == "cpu"


@every_layer
def test_padding_and_bias_compile_as_one_graph(kind):
    layer, options = make_layer(kind, make_mask()), call_options(kind)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(
        output_and_gradients(lambda x: compiled(x, **options), make_input(), layer.parameters()),
        output_and_gradients(lambda x: layer(x, **options), make_input(), layer.parameters()),
    )


@every_layer
def test_onnxruntime_gives_the_same(kind):
    layer, options = make_layer(kind, make_mask()).eval(), call_options(kind)
    other = {"x": 2 * make_input(batch=3), "present": ~PRESENT[[1, 0, 0]], "edge_bias": -options["edge_bias"]}
    assert_close(run_as_onnx(layer, {"x": make_input(), **options}, other), layer(**other))


@pytest.mark.parametrize("name", ["weaver", "ieeaformer"])
def test_onnxruntime_gives_a_models_forecast(name):
    model, names = make_model(name).eval(), ("readings", "observed", "time_of_day", "weekday")
    example, other = (dict(zip(names, make_window(batch=batch), strict=True)) for batch in (2, 5))
    other["readings"][~other["observed"]] = torch.nan
    assert_close(run_as_onnx(model, example, other), model(**other))
