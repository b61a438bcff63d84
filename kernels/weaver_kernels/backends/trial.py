"""Trying a configuration's kernels on a small call, against the `torch` backend, before `auto` trusts them."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from weaver_kernels import tolerance
from weaver_kernels.backends.interface import Call, KernelBackend, Tensors
from weaver_kernels.layout import stored_part
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain import attention as plain
from weaver_kernels.request import Gradients, Inputs, Options

_MOST_NODES = 150  # more than the largest tile, and a multiple of none
_MOST_BATCH = 2
_MARGIN = 4  # on the tests' tolerance: an unlucky rounding must not cost a user the kernels, and faults are far larger
_RESULTS = ("out", "weights", *(f"d_{name}" for name in Gradients._fields))


def fault(backend: KernelBackend, call: Call, configuration: Hashable) -> str | None:
    """What went wrong, or None.

    A thread of its own has none of the caller's autocast, inference mode, checkpoint hooks or tracing.
    """
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(_mismatch, backend, call, configuration).result()
        except (torch.OutOfMemoryError, MemoryError):  # says nothing about the kernels
            raise
        except Exception as error:  # a compiler's or a driver's
            last_line = str(error).strip().rpartition("\n")[2]
            return f"its kernels do not run here ({type(error).__name__}: {last_line})"


def _mismatch(backend: KernelBackend, call: Call, configuration: Hashable) -> str | None:
    generator = torch.Generator().manual_seed(0)
    small, mask = _corner(call, generator)
    tensors = _filled(small, mask, generator)
    passes = backend.plan(small, configuration)
    passes.forward(Tensors._make(None if name.startswith("d_") else x for name, x in tensors._asdict().items()))
    softmax = call.score == "softmax"
    passes.backward(tensors._replace(out=tensors.out if softmax else None, weights=None))

    seen = _as_callers_see(small, tensors)
    # The caller may be autograd's own thread for this device, which could not serve a backward pass meanwhile.
    with torch.autograd.set_multithreading_enabled(False):
        yardstick = _plain_results(small, seen, tensors.q.dtype)
        oracle = _plain_results(small, seen, torch.float64)
    in_tf32 = tensors.q.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    dtype = torch.float16 if in_tf32 else tensors.q.dtype  # TF32 has float16's digits
    terms = max(x.numel() for x in (tensors.q, tensors.k, tensors.v) if x is not None)
    for name in _RESULTS:
        if (result := getattr(seen, name)) is not None:
            found = tolerance.deviation(name, result, oracle[name], yardstick[name], dtype, terms)
            if not found.error <= _MARGIN * found.tolerance:
                return "its results differ from the torch backend's"
    return None


def _corner(call: Call, generator: torch.Generator) -> tuple[Call, SpatialMask | None]:
    """The first few batch items and nodes of the call. Its strides stay, since they decide what is compiled."""
    x = call.layouts
    queries, keys = min(x.q.shape[2], _MOST_NODES), min(x.k.shape[2], _MOST_NODES)
    mask = None
    if call.edges is not None:
        pairs = torch.randperm(queries * keys, generator=generator)[: min(call.edges, -(-queries * keys // 4))]
        mask = SpatialMask.from_edge_index(torch.stack([pairs % keys, pairs // keys]), keys, queries).to(call.device)

    pair_axes = {3: queries, 4: keys} if mask is None else {4: mask.num_edges}
    out_axes = {3: queries} if x.v is not None else {3: queries, 5: keys}
    node_axes = {"q": {2: queries}, "k": {2: keys}, "v": {3: keys}, "present": {2: keys}, "out": out_axes}
    node_axes |= {"q_t": {}, "k_t": {}, "bias": pair_axes, "weights": pair_axes, "log_sum_exp": {3: queries}}
    corners = {}
    for name, layout in x._asdict().items():
        if layout is not None and (limits := node_axes.get(name.removeprefix("d_"))) is not None:
            limits = {0: _MOST_BATCH, 1: _MOST_BATCH} | limits
            corners[name] = layout[tuple(slice(limits.get(axis)) for axis in range(layout.dim()))]
    if x.log_sum_exp is not None:
        corners["log_sum_exp"] = corners["log_sum_exp"].contiguous()
    if mask is not None:
        corners["mask_index"] = mask._index.to("meta")
        if x.mask_bits is not None:
            corners["mask_bits"] = mask._bits.to("meta")
    return call._replace(layouts=x._replace(**corners), edges=None if mask is None else mask.num_edges), mask


def _filled(call: Call, mask: SpatialMask | None, generator: torch.Generator) -> Tensors:
    """Random inputs, and NaN wherever the kernels must write."""
    tensors = {}
    for name, layout in call.layouts._asdict().items():
        if layout is None or name.startswith("mask_"):
            continue
        x = tensors[name] = torch.empty_strided(layout.shape, layout.stride(), dtype=layout.dtype, device=call.device)
        stored = x[stored_part(x)]
        if name in _RESULTS:
            stored.fill_(torch.nan)
        elif name == "seed":
            stored.copy_(torch.randint(2**62, (1,), generator=generator))
        else:
            values = torch.randn(stored.shape, generator=generator)
            stored.copy_(values > -1 if name == "present" else values)
    if mask is not None:
        tensors |= {"mask_index": mask._index} | ({} if call.layouts.mask_bits is None else {"mask_bits": mask._bits})
    return Tensors(**tensors)


def _as_callers_see(call: Call, tensors: Tensors) -> Tensors:
    """Views in the shapes that the public operators take."""

    def view(name: str, x: Tensor) -> Tensor:
        if name in ("bias", "weights") and call.edges is not None:
            x = x.squeeze(3).mT
        if call.op == "kronecker_attention":
            return x.squeeze(1)
        x = x.squeeze(2) if name in ("v", "out") else x
        return x.squeeze(3) if call.op == "tanimoto_scores" else x

    shaped = {name: x for name, x in tensors._asdict().items() if x is not None and x.dim() > 1}
    return tensors._replace(**{name: view(name.removeprefix("d_"), x) for name, x in shaped.items()})


def _plain_results(call: Call, seen: Tensors, dtype: torch.dtype) -> dict[str, Tensor]:
    wide = torch.promote_types(dtype, torch.float32)
    operands = {name: x.to(dtype) for name in Gradients._fields[:5] if (x := getattr(seen, name)) is not None}
    inputs = Inputs._make(seen[: len(Inputs._fields)])._replace(**operands)
    options = Options(
        call.op,
        "torch",
        call.score,
        call.eps,
        call.logit_scale,
        call.out_scale,
        call.causal,
        call.dropout,
        return_weights=seen.weights is not None,
    )
    assert seen.d_out is not None
    d_weights = None if seen.d_weights is None else seen.d_weights.to(wide)
    results = *plain.attend(inputs, options), *plain.gradients(inputs, options, seen.d_out.to(dtype), d_weights)
    return {name: x for name, x in zip(_RESULTS, results, strict=True) if x is not None}
