"""Each test is named after a fault that attention kernels are known to ship."""

import mmap

import pytest
import torch

from tests.contract.harness import LAYOUTS, every_dtype
from weaver import SpatialMask, kronecker_attention, masked_attention, tanimoto_scores, use_backend

every_path = pytest.mark.parametrize("path", ["kronecker", "kronecker_sparse", "sparse", "dense", "scores"])


def case(harness, path, n=40, b=2, **how):
    """An op, its inputs and its options, for each way through the kernels."""
    if path == "scores":
        return tanimoto_scores, {name: harness.randn(b, n, 8, **how) for name in "qk"}, {}
    options = {"mask": harness.mask(n, {"kronecker": None, "dense": 0.6}.get(path, 0.01))}
    if path.startswith("kronecker"):
        return kronecker_attention, harness.kronecker_inputs(b=b, n=n, h=1, d=8, **how), options
    return masked_attention, harness.attention_inputs((b,), n=n, h=1, d=8, **how), options


@every_path
@pytest.mark.parametrize("n", [1, 15, 17, 31, 33, 63, 64, 65, 127, 129, 255, 257])
def test_sizes_one_off_a_tile(harness, path, n):
    if harness.emulated and n in (15, 31, 64, 127, 255, 257):
        pytest.skip("emulation takes one size beside each tile edge")
    op, inputs, options = case(harness, path, n, b=1 if n > 1 else 16)
    harness.check(op, inputs, **options)


@every_path
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_strided_inputs_and_upstream_gradients(harness, path, layout):
    op, inputs, options = case(harness, path, layout=layout)
    shape = (2, 40, 40) if path == "scores" else inputs["v"].shape
    harness.check(op, inputs, harness.randn(*shape, layout=layout), **options)


@every_path
def test_stride_zero_gradient_of_a_sum(harness, path):
    op, inputs, options = case(harness, path)
    shape = (2, 40, 40) if path == "scores" else inputs["v"].shape
    harness.check(op, inputs, torch.ones((), device=harness.device).expand(shape), **options)


@every_dtype
def test_q_k_v_sliced_from_one_projection(harness, dtype):
    q, k, v = harness.randn(2, 2, 23, 3, 2, 19, dtype=dtype).unbind(3)
    harness.check(masked_attention, {"q": q, "k": k, "v": v}, mask=harness.mask(23, 0.1))


@every_path
def test_offsets_past_two_to_the_31(harness, path):
    op, inputs, options = case(harness, path, n=20, b=3, dtype=torch.float16)
    stride = 2**30 + 8  # fits 32 bits, while twice it does not
    size = 2 * stride + 2**16
    if harness.device == "cpu":  # pages that are never touched cost nothing
        storage = torch.frombuffer(mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE), dtype=torch.float16)
    else:
        storage = torch.empty(size, dtype=torch.float16, device=harness.device)
    far = {
        name: storage.as_strided(x.shape, (stride, *x.stride()[1:]), 4096 * slot).copy_(x)
        for slot, (name, x) in enumerate(inputs.items())
    }
    harness.check(op, far, **options)


@pytest.mark.parametrize("density", [None, 0.1])
def test_more_slices_than_a_grid_axis_holds(harness, density):
    if harness.emulated:
        pytest.skip("too slow to emulate; the backend's own tests check its launch grids")
    inputs = harness.attention_inputs((2, 33_000), n=3, h=1, d=2)
    harness.check(masked_attention, inputs, mask=harness.mask(3, density and 0.7))


@every_dtype
@pytest.mark.parametrize("density", [0.01, 0.6])
def test_nan_from_an_empty_row(harness, density, dtype):
    mask = harness.mask(40, density)  # row 1 and column 3 are empty
    results = harness.run(masked_attention, harness.attention_inputs(n=40, dtype=dtype), mask=mask)
    assert all(x.isfinite().all() for x in results.values())
    assert not any(results[name][:, node].any() for name, node in [("out", 1), ("d_q", 1), ("d_k", 3), ("d_v", 3)])


@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_nan_from_a_mask_that_allows_nothing(harness, score):
    mask = SpatialMask.from_dense(torch.zeros(21, 21, dtype=torch.bool)).to(harness.device)
    for results in (
        harness.run(masked_attention, harness.attention_inputs(), mask=mask),
        harness.run(kronecker_attention, harness.kronecker_inputs(), mask=mask, score=score),
    ):
        assert not any(x.any() for name, x in results.items() if name != "d_out")


def test_nan_from_an_empty_first_tile(harness):
    allowed = torch.ones(300, 300, dtype=torch.bool)
    allowed[::3, :290] = False
    mask = SpatialMask.from_dense(allowed).to(harness.device)
    harness.check(masked_attention, harness.attention_inputs((), n=300, h=1), mask=mask)


@pytest.mark.parametrize("density", [None, 0.01, 0.6])
@pytest.mark.parametrize("sign", [1, -1])
def test_overflow_of_large_logits(harness, density, sign):
    inputs = harness.attention_inputs(n=40)
    inputs["q"][..., 0], inputs["k"][..., 0] = 32, sign * 32  # every logit is near 256 or -256
    harness.check(masked_attention, inputs, mask=harness.mask(40, density))


@every_dtype
@pytest.mark.parametrize("density", [None, 0.01])
@pytest.mark.parametrize("score", ["tanimoto", "cosine"])
def test_zero_over_zero_when_q_and_k_vanish(harness, score, density, dtype):
    inputs = harness.kronecker_inputs(dtype=dtype)
    inputs["q_s"].zero_(), inputs["k_s"].zero_()
    results = harness.run(kronecker_attention, inputs, score=score, mask=harness.mask(21, density))
    assert not any(x.any() for name, x in results.items() if name != "d_out")


@every_dtype
@pytest.mark.parametrize("path", ["kronecker", "kronecker_sparse", "scores"])
def test_one_over_eps_swamping_the_other_pairs(harness, path, dtype):
    op, inputs, options = case(harness, path, dtype=dtype)
    for name in ("q", "k") if path == "scores" else ("q_s", "k_s"):
        inputs[name][:, 2::4] = 0
    harness.check(op, inputs, **options)


@pytest.mark.parametrize("path", ["kronecker", "kronecker_sparse", "scores"])
def test_float16_overflow_of_squared_norms(harness, path):
    op, inputs, options = case(harness, path, dtype=torch.float16)
    harness.check(op, {name: x if name == "v" else 300 * x for name, x in inputs.items()}, **options)


@pytest.mark.parametrize("reach", [1, 39])
def test_missing_transpose_hidden_by_a_symmetric_mask(harness, reach):
    allowed = torch.ones(40, 40, dtype=torch.bool).triu(1).tril(reach)  # only nodes ahead
    mask = SpatialMask.from_dense(allowed).to(harness.device)
    harness.check(masked_attention, harness.attention_inputs(n=40), mask=mask)
    harness.check(kronecker_attention, harness.kronecker_inputs(n=40), mask=mask)


@pytest.mark.parametrize("density", [0.01, 0.6])
def test_masked_out_nodes_leaking_into_the_output(harness, density):
    inputs, mask = harness.attention_inputs(n=40), harness.mask(40, density)
    before = harness.run(masked_attention, inputs, mask=mask)["out"]
    hidden = ~mask.to_dense()[7]
    inputs["k"][:, hidden], inputs["v"][:, hidden] = 1e4, -1e30
    assert torch.equal(harness.run(masked_attention, inputs, mask=mask)["out"][:, 7], before[:, 7])


@every_path
def test_nan_in_one_batch_element_leaking_into_another(harness, path):
    op, inputs, options = case(harness, path, n=12, b=4)
    clean = harness.run(op, inputs, **options)
    for x in inputs.values():
        x[0] = torch.nan
    spoiled = harness.run(op, inputs, **options)
    assert spoiled["out"][0].isnan().any()
    assert all(torch.equal(spoiled[name][1:], clean[name][1:]) for name in clean)


@pytest.mark.parametrize("empty", ["b", "p", "n", "h", "pq", "nq"])
@pytest.mark.parametrize("score", ["tanimoto", "softmax"])
def test_empty_axes_in_kronecker_attention(harness, empty, score):
    harness.check(kronecker_attention, harness.kronecker_inputs(**{"pq": 2, "nq": 3, empty: 0}), score=score)


@every_path
@pytest.mark.parametrize(("b", "n"), [(0, 5), (2, 0)])
def test_empty_batches_and_graphs(harness, path, b, n):
    op, inputs, options = case(harness, path, n, b)
    harness.check(op, inputs, **options)


@every_path
def test_autocast_with_mixed_dtypes(harness, path):
    op, inputs, options = case(harness, path, dtype=torch.float16)
    expected = harness.run(op, inputs, **options)
    mixed = {name: x.float() if name.startswith("q") else x for name, x in inputs.items()}
    leaves = {name: x.requires_grad_() for name, x in mixed.items()}
    with torch.autocast(harness.device, torch.float16), use_backend(harness.backend):
        out = op(**leaves, **options)
    out.backward(expected["d_out"])
    assert torch.equal(out, expected["out"])
    assert all(torch.equal(x.grad, expected[f"d_{name}"].to(x.dtype)) for name, x in leaves.items())


@every_path
def test_second_backward_and_second_run_repeat_bitwise(harness, path):
    op, inputs, options = case(harness, path)
    first = harness.run(op, inputs, **options)
    leaves = {name: x.requires_grad_() for name, x in inputs.items()}
    with use_backend(harness.backend):
        out = op(**leaves, **options)
    assert torch.equal(out, first["out"])
    for _ in range(2):
        grads = torch.autograd.grad(out, list(leaves.values()), first["d_out"], retain_graph=True)
        assert all(torch.equal(grad, first[f"d_{name}"]) for name, grad in zip(leaves, grads, strict=True))
