import pytest
import torch

from weaver import SpatialMask
from weaver.nn import KroneckerAttention, MaskedSpatialAttention, TemporalContextAttention

NODES, WIDTH, HEADS = 7, 12, 3


def allowed_pairs(nodes=NODES, seed=0):
    """Asymmetric, with every self-edge."""
    draws = torch.rand(nodes, nodes, generator=torch.Generator().manual_seed(seed))
    return (draws < 0.3) | torch.eye(nodes, dtype=torch.bool)


def make_mask(nodes=NODES, seed=0):
    return SpatialMask.from_dense(allowed_pairs(nodes, seed))


def make_input(batch=2, steps=5, nodes=NODES):
    return torch.randn(batch, steps, nodes, WIDTH, generator=torch.Generator().manual_seed(1))


def make_layer(kind, mask=None, **options):
    torch.manual_seed(0)
    if kind == "temporal":
        return TemporalContextAttention(WIDTH, HEADS, **options)
    layer = KroneckerAttention if kind == "kronecker" else MaskedSpatialAttention
    return layer(WIDTH, HEADS, mask=mask, **options)


def output_and_gradients(function, x, parameters):
    x = x.detach().requires_grad_()
    output = function(x)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(2))
    return output, *torch.autograd.grad(output, [x, *parameters], upstream.to(output.dtype))


def run_as_onnx(module, example, inputs):
    """Exports with one set of named inputs, and gives onnxruntime's result for another, of any batch size."""
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    any_batch = {name: {0: "batch"} if name != "edge_bias" else None for name in example}
    graph = torch.onnx.export(module, (), kwargs=example, dynamic_shapes=any_batch, verbose=False).model_proto
    session = runtime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})[0])
