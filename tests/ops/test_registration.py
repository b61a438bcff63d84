"""The ops under torch's own machinery: opcheck, compile and export."""

import subprocess
import sys

import pytest
import torch

from tests.contract.harness import Harness
from weaver import kronecker_attention, kronecker_matmul, masked_attention, tanimoto_scores, use_backend
from weaver.nn import KroneckerAttention
from weaver_kernels import ops, verify
from weaver_kernels.checks import mask_tensors
from weaver_kernels.request import Inputs, Options, wanted_by


@pytest.fixture
def harness():
    torch.compiler.reset()
    return Harness("cpu", "cpu")


def differentiable(*tensors):
    return [x.requires_grad_() for x in tensors]


def opcheck(inputs, options):
    torch.library.opcheck(ops.attention, (*inputs, *options, *wanted_by(inputs)))


def test_opcheck_masked_attention(harness):
    mask = harness.mask(9, 0.1)
    q, k, v = differentiable(*harness.attention_inputs(n=9, d=4, layout="permuted").values())
    bias, seed = harness.bias((1,), 2, mask, 9, 9).requires_grad_(), torch.tensor([5])
    inputs = Inputs(q, k, v, None, None, bias, harness.present(2, 9), seed, *mask_tensors(mask))
    opcheck(inputs, Options("masked_attention", "auto", "softmax", causal=True, dropout=0.2, return_weights=True))


def test_opcheck_kronecker_attention(harness):
    q_t, k_t, q, k, v = differentiable(*harness.kronecker_inputs(b=2, pq=4, nq=5, layout="permuted").values())
    opcheck(Inputs(q, k, v, q_t, k_t), Options("kronecker_attention", "auto", eps=1e-6, out_scale=0.5))


def test_the_output_may_be_changed_in_place(harness):
    inputs = harness.kronecker_inputs()
    assert_same_results(
        lambda **x: kronecker_attention(**x).relu_(), lambda **x: kronecker_attention(**x).relu(), inputs
    )


def test_opcheck_scores(harness):
    q, k = harness.randn(2, 3, 9, 4, layout="permuted"), harness.randn(2, 3, 5, 4)
    opcheck(Inputs(q.requires_grad_(), k), Options("tanimoto_scores", "auto", eps=1e-6))


def every_op(q_t, k_t, q_s, k_s, v, mask):
    variants = [{}, {"score": "softmax", "mask": mask}, {"score": "cosine", "scale": 0.1}]
    out = sum(kronecker_attention(q_t, k_t, q_s, k_s, v, **options) for options in variants)
    a_t, a_s = (tanimoto_scores(q.transpose(1, 2), k.transpose(1, 2)) for q, k in ((q_t, k_t), (q_s, k_s)))
    over_time = v.transpose(1, 2)
    over_time = masked_attention(over_time, over_time, over_time).transpose(1, 2)
    return out + kronecker_matmul(a_t, a_s, v) + masked_attention(v, v.flip(-1), v, mask) + over_time


def assert_same_results(compiled, plain, inputs, **options):
    found, expected = (verify.output_and_gradients(op, inputs, "auto", **options) for op in (compiled, plain))
    torch.testing.assert_close(found, expected)


def test_one_dynamic_graph_serves_every_size(harness):
    compiled = torch.compile(every_op, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, b, p, n in [("default", 3, 5, 21), ("fail_on_recompile", 6, 7, 33), ("fail_on_recompile", 9, 4, 90)]:
        with torch.compiler.set_stance(stance):
            assert_same_results(compiled, every_op, harness.kronecker_inputs(b, p, n, d=8), mask=harness.mask(n, 0.3))


def test_wrong_values_only_under_inductor(harness):
    def layer(x, mask):  # views of one projection, a transposed output and a strided upstream gradient
        q, k, v = x.unbind(3)
        over_time = masked_attention(*(y.transpose(1, 2) for y in (q, k, v))).transpose(1, 2)
        kronecker = kronecker_attention(q[:, :, 0], k[:, :, 0], q[:, 0], k[:, 0], v, scale=0.1)
        return torch.cat([over_time, masked_attention(q, k, v, mask), kronecker], -1)

    inputs = {"x": harness.randn(2, 5, 21, 3, 2, 8)}
    assert_same_results(torch.compile(layer, fullgraph=True), layer, inputs, mask=harness.mask(21, 0.1))


def test_compiled_code_follows_use_backend(harness):
    compiled = torch.compile(tanimoto_scores, fullgraph=True, backend="aot_eager")
    q = harness.randn(4, 3)
    compiled(q, q)
    with use_backend("cuda"), pytest.raises(RuntimeError, match="'cuda' backend cannot run"):
        compiled(q, q)


def test_export_keeps_the_op_and_a_dynamic_node_count(harness, tmp_path):
    class Attention(torch.nn.Module):
        def forward(self, q_t, k_t, q_s, k_s, v):
            return kronecker_attention(q_t, k_t, q_s, k_s, v)

    nodes = torch.export.Dim("nodes")
    dynamic = {"q_t": None, "k_t": None, "q_s": {1: nodes}, "k_s": {1: nodes}, "v": {2: nodes}}
    program = torch.export.export(Attention(), (), harness.kronecker_inputs(), dynamic_shapes=dynamic)
    assert "weaver.attention" in str(program.graph)
    torch.export.save(program, tmp_path / "attention.pt2")
    larger = harness.kronecker_inputs(n=90)
    assert torch.equal(torch.export.load(tmp_path / "attention.pt2").module()(**larger), kronecker_attention(**larger))


def test_export_takes_a_mask_as_an_input(harness):
    class Attention(torch.nn.Module):
        def forward(self, q, k, v, mask):
            return masked_attention(q, k, v, mask)

    inputs = harness.attention_inputs() | {"mask": harness.mask(21, 0.1)}
    assert torch.equal(torch.export.export(Attention(), (), inputs).module()(**inputs), masked_attention(**inputs))


def test_backward_reuses_the_backend_of_its_forward(harness):
    q = harness.randn(4, 3).requires_grad_()
    (expected,) = torch.autograd.grad(tanimoto_scores(q, q).sum(), q)
    loss = tanimoto_scores(q, q).sum()
    with use_backend("cuda"):
        loss.backward()
    assert torch.equal(q.grad, expected)


def test_meta_tensors_give_shapes(harness):
    inputs = {name: x.to("meta") for name, x in harness.kronecker_inputs(pq=5, nq=4).items()}
    assert kronecker_attention(**inputs).shape == (1, 5, 4, 2, 16)


def test_a_scale_that_follows_the_node_count_stays_symbolic(harness):
    layer = KroneckerAttention(8, 2)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    exported = torch.export.export(layer, (harness.randn(3, 5, 7, 8),), dynamic_shapes=({2: torch.export.Dim.AUTO},))
    for stance, nodes in [("default", 9), ("fail_on_recompile", 30)]:
        inputs = {"x": harness.randn(3, 5, nodes, 8)}
        with torch.compiler.set_stance(stance):
            assert_same_results(compiled, layer, inputs)
        assert_same_results(lambda x: exported.module()(x), layer, inputs)


def test_every_addition_compiles_and_dropout_is_drawn_anew(harness):
    mask, present = harness.mask(21, 0.3), harness.present(2, 21)
    inputs = harness.attention_inputs() | {"bias": harness.bias((), 2, mask, 21, 21)}
    options = {"mask": mask, "present": present, "causal": True, "dropout": 0.4, "return_weights": True}
    compiled = torch.compile(masked_attention, fullgraph=True, backend="aot_eager")
    assert_same_results(compiled, masked_attention, inputs, **options)
    assert not torch.equal(compiled(**inputs, **options)[1], compiled(**inputs, **options)[1])


def test_the_layers_load_without_the_compiler():
    code = "import sys, weaver.nn; sys.exit('torch._dynamo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
