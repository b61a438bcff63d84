"""The two drop-ins against torch's own, in seeded random combinations of their arguments."""

import copy
import math
import random
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import weaver
from weaver import SpatialMask, use_backend
from weaver.nn import MultiheadAttention, _pairs, _routing, multihead, sdpa

MASK_VALUES = ("bool", "infinite", "bias", "learned", "lowest")


@pytest.fixture
def kernel_calls(monkeypatch):
    """The mask of each call that reached the operator."""
    calls = []

    def watched(q, k, v, mask, **options):
        calls.append(mask)
        return weaver.masked_attention(q, k, v, mask, **options)

    monkeypatch.setattr(_pairs, "masked_attention", watched)
    return calls


@pytest.fixture
def on_kernels(monkeypatch, kernel_calls):
    """Sends even tiny calls to the kernels, and converts every sparse mask."""
    for module in (sdpa, multihead):
        monkeypatch.setattr(module, "LEAST_NUMBERS", 1)
    monkeypatch.setattr(_routing, "_LEAST_PRODUCTS", 0)
    monkeypatch.setattr(_routing, "_PER_SLICE", 1e12)
    with use_backend("cpu"):
        yield kernel_calls


def random_mask(draw, shape, allows, values=None):
    """Sparse or dense. At times a query has no key."""
    values = values or draw.choice(MASK_VALUES)
    allowed = torch.rand(shape) < draw.choice([0.03, 0.7])
    if draw.random() < 0.6:
        allowed[..., 0] = True
    if values == "bool":
        return allowed == allows
    logits = torch.randn(shape) if values in ("bias", "learned") else torch.zeros(shape)
    return logits.where(allowed, -1e4 if values == "lowest" else -math.inf).requires_grad_(values == "learned")


def with_gradients(outputs, inputs):
    outputs = [x for x in outputs if x is not None]
    inputs = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
    if not outputs[0].requires_grad:
        return outputs
    seeded = torch.Generator().manual_seed(0)
    upstream = [torch.randn(x.shape, generator=seeded) for x in outputs]
    return [*outputs, *torch.autograd.grad(outputs, inputs, upstream, materialize_grads=True)]


def assert_same(ours, theirs, *masks):
    """Logits near -1e4 have only three decimals in float32, in torch too."""
    coarse = any(isinstance(mask, torch.Tensor) and (mask == -1e4).any() for mask in masks)
    for found, expected in zip(ours, theirs, strict=True):
        tolerance = (4e-3 if coarse else 1e-5) * (1 + expected.detach().nan_to_num().abs().max().item())
        assert_close(found, expected, atol=tolerance, rtol=0, equal_nan=True)


@pytest.mark.parametrize("seed", range(150))
def test_the_function_gives_torchs_results(seed, on_kernels):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    batch, groups = draw.choice([(), (2,), (2,), (2, 3)]), draw.choice([1, 1, 2])
    queries, keys, depth = draw.choice([1, 12, 37]), draw.choice([5, 12, 37]), draw.choice([4, 19])

    def operand(heads, length, width):
        if draw.random() < 0.5:
            return torch.randn(*batch, length, heads, width).transpose(-3, -2).requires_grad_()
        return torch.randn(*batch, heads, length, width, requires_grad=True)

    q, k, v = operand(2 * groups, queries, depth), operand(2, keys, depth), operand(2, keys, draw.choice([depth, 7]))
    shape = draw.choice(
        [None, (queries, keys), (queries, keys), (1, keys), (*batch, 1, 1, keys), (*q.shape[:-1], keys)]
    )
    mask = shape and random_mask(draw, shape, allows=True)
    options = {
        "is_causal": not shape and draw.random() < 0.5,
        "scale": draw.choice([None, 0.3]),
        "enable_gqa": groups > 1,
    }
    ours = mask
    if shape == (queries, keys) and mask.dtype == torch.bool and draw.random() < 0.5:
        ours = SpatialMask.from_dense(mask)
    found = weaver.scaled_dot_product_attention(q, k, v, ours, **options)
    expected = F.scaled_dot_product_attention(q, k, v, mask, **options)
    assert len(on_kernels) == 1
    assert_same(with_gradients([found], [q, k, v, mask]), with_gradients([expected], [q, k, v, mask]), mask)
    if batch:  # without one, torch's own layout depends on its version
        assert [x for x, size in zip(found.stride(), found.shape, strict=True) if size > 1] == [
            x for x, size in zip(expected.stride(), expected.shape, strict=True) if size > 1
        ]


def module_pair(*arguments, **options):
    theirs, ours = nn.MultiheadAttention(*arguments, **options), MultiheadAttention(*arguments, **options)
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.3)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("seed", range(200))
def test_the_module_gives_torchs_results(seed, on_kernels):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    form, batch, queries = (
        draw.choice(["self", "self", "cross", "widths"]),
        draw.choice([None, 1, 3]),
        draw.choice([1, 9, 35]),
    )
    keys = queries if form == "self" else draw.choice([4, 35])
    kdim, vdim = (5, 7) if form == "widths" else (12, 12)
    extra = draw.choice([{}] * 8 + [{"add_bias_kv": True}, {"add_zero_attn": True}])
    first = draw.random() < 0.5
    ours, theirs = module_pair(12, 2, bias=draw.random() < 0.7, kdim=kdim, vdim=vdim, batch_first=first, **extra)

    def operand(length, width):
        shape = (length,) if batch is None else (batch, length) if first else (length, batch)
        return torch.randn(*shape, width, requires_grad=True)

    x = operand(queries, 12)
    inputs = [x, x, x] if form == "self" else [x, operand(keys, kdim), operand(keys, vdim)]
    shape = draw.choice([None, (queries, keys), (queries, keys), (2 * (batch or 1), queries, keys)])
    mask = shape and random_mask(draw, shape, allows=False)
    padding = random_mask(draw, (keys,) if batch is None else (batch, keys), False) if draw.random() < 0.5 else None
    causal = not extra and draw.random() < 0.15
    if causal:
        mask = torch.ones(queries, keys).triu(1).bool()
    options = {"need_weights": draw.random() < 0.5, "average_attn_weights": draw.random() < 0.5, "is_causal": causal}

    found, expected = (
        module(*inputs, key_padding_mask=padding, attn_mask=mask, **options) for module in (ours, theirs)
    )
    assert len(on_kernels) == (not extra and not expected[0].isnan().any())
    assert found[0].is_contiguous() or not expected[0].is_contiguous() or not on_kernels
    assert_same(
        with_gradients(found, [*inputs, mask, padding, *ours.parameters()]),
        with_gradients(expected, [*inputs, mask, padding, *theirs.parameters()]),
        mask,
        padding,
    )


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("extra", [{}, {"add_zero_attn": True}])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("padding", [torch.arange(9).expand(2, 9) > 6, torch.linspace(-1, 1, 18).view(2, 9)])
def test_the_module_takes_a_spatial_mask_of_the_allowed_pairs(extra, causal, padding):
    torch.manual_seed(0)
    (ours, theirs), x, memory = module_pair(12, 2, **extra), torch.randn(6, 2, 12), torch.randn(9, 2, 12)
    allowed = (torch.rand(6, 9) < 0.3).index_fill(1, torch.tensor([0]), True)
    found = ours(x, memory, memory, padding, attn_mask=SpatialMask.from_dense(allowed), is_causal=causal)
    assert_same(found, theirs(x, memory, memory, padding, attn_mask=~(allowed.tril() if causal else allowed)))


@pytest.mark.parametrize("lowest", [-1e9, torch.finfo().min])
def test_a_row_of_the_lowest_number_attends_evenly_as_in_torch(lowest, on_kernels):
    q, k, v = torch.randn(3, 2, 2, 40, 8)
    mask = torch.zeros(40, 40).index_fill(0, torch.tensor([3]), lowest).index_fill(1, torch.tensor([5]), lowest)
    assert_close(weaver.scaled_dot_product_attention(q, k, v, mask), F.scaled_dot_product_attention(q, k, v, mask))


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("handle", [lambda mask: mask, lambda mask: mask.data, lambda mask: torch.from_dlpack(mask)])
def test_a_mask_that_is_changed_in_place_takes_effect(dtype, handle, on_kernels):
    q, k, v = torch.randn(3, 2, 2, 30, 8, dtype=torch.float32 if dtype == torch.bool else dtype)
    mask = torch.eye(30).bool() if dtype == torch.bool else torch.eye(30, dtype=dtype).log()
    for shift in range(3):  # each query attends to one key
        assert_close(weaver.scaled_dot_product_attention(q, k, v, mask), v.roll(-shift, -2))
        assert on_kernels[-1].num_edges == 30
        handle(mask).copy_(mask.roll(1, 1))


def test_dropout_drops_the_weights_that_are_returned(on_kernels):
    torch.manual_seed(0)
    (ours, theirs), x = module_pair(12, 2, dropout=0.25, batch_first=True), torch.randn(8, 30, 12)
    weights, whole = ours(x, x, x, average_attn_weights=False)[1], theirs.eval()(x, x, x, average_attn_weights=False)[1]
    assert abs((weights == 0).float().mean() - 0.25) < 5 * (0.25 * 0.75 / weights.numel()) ** 0.5
    assert_close(weights, whole / 0.75 * (weights != 0))
    assert_same(ours.eval()(x, x, x), theirs(x, x, x))
    q = torch.zeros(8, 2, 30, 30)  # even weights, which the values lay bare
    bare = weaver.scaled_dot_product_attention(q, q, torch.eye(30).expand_as(q), dropout_p=0.25)
    assert_close(bare.unique(), torch.tensor([0, 1 / 30 / 0.75]))
    assert len(on_kernels) == 3


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors", "ignore:enable_nested_tensor")
@pytest.mark.parametrize("mode", ["training", "inference"])
@pytest.mark.parametrize("masks", ["none", "sparse", "causal", "padding", "both"])
@pytest.mark.parametrize(("norm_first", "activation"), [(False, "relu"), (True, "gelu")])
def test_inside_a_transformer_encoder(mode, masks, norm_first, activation, on_kernels):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(12, 2, 20, 0.0, activation, batch_first=True, norm_first=norm_first)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    theirs = nn.TransformerEncoder(layer, 2).train(mode == "training")
    layer.self_attn = MultiheadAttention(12, 2, batch_first=True)
    ours = nn.TransformerEncoder(layer, 2).train(mode == "training")
    ours.load_state_dict(theirs.state_dict())
    sparse = (torch.rand(30, 30) > 0.03).index_fill(1, torch.tensor([0]), False)
    mask = {"sparse": sparse, "both": sparse, "causal": torch.ones(30, 30).triu(1).bool()}.get(masks)
    padding = torch.arange(30) >= torch.tensor([[30], [11]]) if masks in ("padding", "both") else None
    x = torch.randn(2, 30, 12)
    with torch.inference_mode(mode == "inference"):
        assert_same(*(with_gradients([model(x, mask, padding)], model.parameters()) for model in (ours, theirs)))
    nested = mode == "inference" and masks == "padding" and not norm_first  # torch then skips the padding altogether
    assert len(on_kernels) == (0 if nested else 2)


def test_torchs_fused_routine_still_gets_its_masks(on_kernels):
    (ours, theirs), x = module_pair(12, 2, batch_first=True), torch.randn(2, 9, 12)
    padding = torch.arange(9) >= torch.tensor([[4], [0]])  # an item without keys sends the call to torch
    with torch.no_grad():
        assert_same(ours.eval()(x, x, x, padding), theirs.eval()(x, x, x, padding))


def test_inside_gps_conv(on_kernels):
    geometric = pytest.importorskip("torch_geometric.nn")
    torch.manual_seed(0)
    theirs = geometric.GPSConv(12, geometric.GCNConv(12, 12), heads=2, norm="layer_norm")
    ours = copy.deepcopy(theirs)
    ours.attn = MultiheadAttention(12, 2, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    graphs = torch.randn(20, 12), torch.randint(7, (2, 15)), (torch.arange(20) >= 7).long()
    assert_same(*(with_gradients([model(*graphs)], model.parameters()) for model in (ours, theirs)))
    assert len(on_kernels) == 1


def short_sequences(**options):
    """Many sequences of 12, where the kernels win on any processor that has them."""
    return torch.randn(3, 80 * torch.get_num_threads(), 4, 12, 16, **options)


def test_the_route_follows_size_and_sparsity(kernel_calls):
    weaver.scaled_dot_product_attention(*torch.randn(3, 1, 2, 12, 16))
    weaver.scaled_dot_product_attention(torch.randn(64, 8, 1, 16), *torch.randn(2, 64, 8, 300, 16))
    weaver.scaled_dot_product_attention(*short_sequences(dtype=torch.float64))
    with sdpa_kernel(SDPBackend.MATH):
        weaver.scaled_dot_product_attention(*short_sequences())
    assert kernel_calls == []
    weaver.scaled_dot_product_attention(*short_sequences())
    weaver.scaled_dot_product_attention(*torch.randn(3, 8 * torch.get_num_threads(), 4, 300, 8), torch.eye(300).bool())
    assert [mask and mask.num_edges for mask in kernel_calls] == [None, 300]


@pytest.mark.parametrize("large", [False, True])
def test_an_encoder_layer_adds_a_float_mask_in_inference_as_in_training(large, kernel_calls):
    """torch's fused routine takes any number but 0 for a blocked pair."""
    layer = nn.TransformerEncoderLayer(64, 4, 16, 0.0, batch_first=True)
    layer.self_attn = MultiheadAttention(64, 4, batch_first=True)
    x, bias = torch.randn(200 * torch.get_num_threads() if large else 2, 12, 64), torch.randn(12, 12)
    expected = layer(x, bias)
    with torch.no_grad():
        assert_same([layer.eval()(x, bias)], [expected])
    assert len(kernel_calls) == (2 if large else 0)


@pytest.mark.parametrize("backend", ["torch", "cpu"])
@pytest.mark.parametrize("queries", [3, 12])
def test_a_checkpoint_takes_the_same_way_outside_use_backend(backend, queries):
    q, k, v = short_sequences(requires_grad=True)
    q = q[:, :, :queries]
    with use_backend(backend):
        found = checkpoint(weaver.scaled_dot_product_attention, q, k, v, use_reentrant=False)
    assert_same(
        with_gradients([found], [q, k, v]), with_gradients([F.scaled_dot_product_attention(q, k, v)], [q, k, v])
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda attend, q, k, v: attend(q, k[:1], v[:1]),
        lambda attend, q, k, v: attend(q, k[:, :1], v[:, :1]),
        lambda attend, q, k, v: attend(q, k[:, :, :0], v[:, :, :0]),
        lambda attend, q, k, v: attend(q, k, v, torch.rand(12, 1, generator=torch.manual_seed(0)) < 0.5),
        lambda attend, q, k, v: attend(q, k, v, dropout_p=1.0),
        lambda attend, q, k, v: attend(q, k, v, causal_lower_right(12, 12)),
        lambda attend, q, k, v: torch.vmap(attend)(q[None], k[None], v[None]),
        lambda attend, q, k, v: torch.func.grad(lambda q: attend(q, k, v, torch.eye(12).log()).sum())(q),
        lambda attend, *qkv: attend(*(torch.nested.as_nested_tensor(list(x)) for x in qkv)).to_padded_tensor(0),
    ],
)
def test_what_only_torch_takes_goes_there(call):
    with warnings.catch_warnings(action="ignore"):
        operands = short_sequences()
        assert_close(
            call(weaver.scaled_dot_product_attention, *operands), call(F.scaled_dot_product_attention, *operands)
        )


def test_torch_names_the_modules_mistakes(on_kernels):
    module, x = MultiheadAttention(12, 2), torch.randn(9, 2, 12)
    with pytest.raises(RuntimeError, match="Need attn_mask"):
        module(x, x, x, is_causal=True)
    with pytest.raises(RuntimeError, match="shape of the 2D attn_mask"):
        module(x, x, x, attn_mask=torch.zeros(1, 9))
    with pytest.raises(AssertionError, match="only bool and floating"):
        module(x, x, x, torch.zeros(2, 9, dtype=torch.int64))


def test_autocast_gives_torchs_dtypes(on_kernels):
    (ours, theirs), x = module_pair(12, 2), torch.randn(9, 2, 12)
    exact = theirs(x, x, x)
    with torch.autocast("cpu", torch.bfloat16):
        for found, rounded, expected in zip(ours(x, x, x), theirs(x, x, x), exact, strict=True):
            assert found.dtype == rounded.dtype
            assert (found - expected).abs().max() <= 2 * (rounded - expected).abs().max()


def test_they_compile_as_one_graph_and_export_without_weaver():
    (ours, theirs), x = module_pair(64, 4, batch_first=True), short_sequences()[0].transpose(1, 2).flatten(2)
    masks = {"attn_mask": torch.eye(12).roll(1, 0).bool(), "key_padding_mask": torch.zeros(len(x), 12).bool()}

    def both(x, module=ours, attend=weaver.scaled_dot_product_attention):
        return [module(x, x, x, need_weights=False, **masks)[0], attend(*[x[:, None]] * 3, masks["attn_mask"])]

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(compiled(x), both(x, theirs, F.scaled_dot_product_attention))
    assert "weaver" not in torch.export.export(ours, (x, x, x)).graph_module.code
