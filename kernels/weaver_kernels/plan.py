"""What is worked out once for each kind of call: the results' layouts, the backend, and its passes."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from weaver_kernels import layout
from weaver_kernels.backends import PLAIN_BACKENDS, has_kernels, requested_backend
from weaver_kernels.backends.choice import Choice, choose
from weaver_kernels.backends.interface import Call, Passes, Tensors
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain import passes as plain_passes
from weaver_kernels.request import Gradients, Inputs, Options, Results, Wanted, wanted_by

_MOST_PLANS = 1024  # a graph that changes with every step brings a new kind of call each time

_plans: dict[Hashable, "Plan"] = {}


class Plan:
    """It keeps no tensor of the call that it was made for."""

    def __init__(self, inputs: Inputs, options: Options, wanted: Wanted, device: torch.device) -> None:
        mask = inputs.mask
        self.options, self.device = options, device
        self.mask_size = mask and (mask.num_queries, mask.num_nodes)
        self._has_bits = inputs.mask_bits is not None and inputs.mask_bits.numel() > 0
        self._results, self._gradients = layout.result_layouts(inputs, options), layout.gradient_layouts(inputs, wanted)
        out, _, weights = self._results
        assert out is not None
        self._out, self._batch = out, inputs.batch
        layouts = [*map(layout.layout_of, self._for_backend(inputs)), *self._results, out, weights, *self._gradients]
        self._layouts = dict(zip(Tensors._fields, layouts, strict=True))
        self._inputs: list[Any] = layouts[: Inputs._fields.index("seed")]
        self._call = Call(
            op=options.op,
            score=options.score,
            logit_scale=inputs.q.shape[-1] ** -0.5 if options.logit_scale is None else options.logit_scale,
            out_scale=options.out_scale,
            eps=options.eps,
            causal=options.causal,
            dropout=options.dropout,
            edges=None if mask is None else mask.num_edges,
            aligned=_aligned(inputs),
            device=device,
            layouts=layout.for_backends(options.op, self._batch, self._layouts),
        )
        if options.backend in PLAIN_BACKENDS:
            self.choice = Choice(options.backend)
        elif 0 in out.shape[:-1] or 0 in inputs.k.shape or (inputs.v is not None and 0 in inputs.v.shape):
            self.choice = Choice(options.backend, passes=plain_passes.NOTHING_TO_SUM)
        else:
            self.choice = choose(self._call, options.backend)
        self.is_plain = self.choice.passes is None
        self._passes = self.choice.passes or plain_passes.passes(options)
        self._passes_by_upstream_strides: dict[tuple[int, ...], Passes | None] = {out.strides: self._passes}

    def forward(self, inputs: Inputs) -> Results:
        results = layout.allocate(self._results, self.device)
        self._passes.forward(Tensors(*self._for_backend(inputs), *results))
        return Results._make(results)

    def backward(
        self, inputs: Inputs, out: Tensor | None, log_sum_exp: Tensor | None, d_out: Tensor, d_weights: Tensor | None
    ) -> Gradients:
        # What was saved may come back in another layout, as from `save_on_cpu` or under `vmap`.
        aligned = self._call.aligned
        saved = [
            x if x is None else layout.laid_out(x, planned, aligned)
            for x, planned in zip(inputs, self._inputs, strict=False)
        ]
        out = None if out is None else layout.laid_out(out, self._out, True)
        passes = self._passes_reading(d_out)
        if passes is None:
            passes, d_out = self._passes, layout.laid_out(d_out, self._out, True)
        d_weights = None if d_weights is None else d_weights.contiguous()
        gradients = layout.allocate(self._gradients, self.device)
        bits = inputs.mask_bits if self._has_bits else None
        others = inputs.seed, inputs.mask_index, bits, out, log_sum_exp, None, d_out, d_weights
        passes.backward(Tensors._make((*saved, *others, *gradients)))
        return Gradients._make(gradients)

    def _for_backend(self, inputs: Inputs) -> Inputs:
        return inputs if self._has_bits or inputs.mask_bits is None else Inputs(*inputs[:-1], mask_bits=None)

    def _passes_reading(self, d_out: Tensor) -> Passes | None:
        """Passes that read d_out where it lies, or None if that would take other kernels than those chosen."""
        if self.choice.configuration is None:
            return self._passes
        if d_out.data_ptr() % layout.ALIGNMENT and self._call.aligned:
            return None
        strides, known = d_out.stride(), self._passes_by_upstream_strides
        if strides not in known:
            layouts = self._layouts | {"d_out": layout.layout_of(d_out)}
            call = self._call._replace(layouts=layout.for_backends(self._call.op, self._batch, layouts))
            known[strides] = self.choice.passes_for(call) if strides[-1] == 1 or d_out.shape[-1] == 1 else None
        return known[strides]


def known_plan(inputs: Inputs, options: Options, mask: SpatialMask | None) -> Plan | None:
    """The plan of an unchecked call, if a checked one of the very same kind has been made."""
    try:
        plan = _plans.get(_kind(inputs, options, wanted_by(inputs)))
    except (AttributeError, RuntimeError, TypeError):  # a missing or sparse tensor, or an option with no hash
        return None
    return plan if plan and plan.mask_size == (mask and (mask.num_queries, mask.num_nodes)) else None


def plan_for(inputs: Inputs, options: Options, wanted: Wanted) -> Plan:
    """For a call that has been checked, and fitted to the kernels."""
    kind = _kind(inputs, options, wanted)
    plan = _plans.get(kind)
    if plan is None:
        plan = Plan(inputs, options, wanted, inputs.q.device)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        if plan.choice.settled:
            _plans[kind] = plan
    return plan


def forget_plans() -> None:
    """Needed only after changing something that a backend reads while planning, such as its tile sizes."""
    _plans.clear()


def backend_for(device: torch.device | str, dtype: torch.dtype, nodes: int = 207) -> str:
    """The backend that Kronecker-Tanimoto attention with heads of 16 gets, under the current request."""
    device, requested = torch.device(device), requested_backend()
    if requested == "auto" and not has_kernels(device, dtype):
        return "torch"
    if device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    q, q_t, v = (torch.empty((2, *size, 4, 16), dtype=dtype, device="meta") for size in ([nodes], [12], [12, nodes]))
    options = Options("kronecker_attention", requested, eps=1e-6)
    return Plan(Inputs(q, q, v, q_t, q_t), options, Wanted(True, True, False), device).choice.backend


def _kind(inputs: Inputs, options: Options, wanted: Wanted) -> Hashable:
    """All that a plan depends on. The seed is left out, since it follows from the options."""
    tensors = [None if x is None else (x.shape, x.stride(), x.dtype, x.device) for x in inputs[:7]]
    index = inputs.mask_index
    mask = None if index is None else (index.shape, index.device)
    precision = inputs.q.dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision
    return options, wanted, mask, _aligned(inputs), precision, *tensors


def _aligned(inputs: Inputs) -> bool:
    addresses = 0
    for x in inputs[:6]:
        if x is not None:
            addresses |= x.data_ptr()
    return addresses % layout.ALIGNMENT == 0
