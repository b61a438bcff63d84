"""The one path from a public operator to whatever computes it.

An eager call of a known kind goes straight to its plan, since its kind was checked when the plan was made. Any other
call is checked and tidied first. If torch is watching, as under `torch.compile`, it then goes through the registered
op, which looks the same plan up when it runs.
"""

import torch
from torch import Tensor

from weaver_kernels import checks, eager, ops, rewrites
from weaver_kernels.backends import KERNEL_BACKENDS, PLAIN_BACKENDS, has_kernels
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain import attention as plain
from weaver_kernels.plan import Plan, known_plan, plan_for
from weaver_kernels.request import Inputs, Options, wanted_by
from weaver_kernels.watching import exporting_to_onnx, torch_is_watching

_ORDINARY_TYPES = frozenset({Tensor, torch.nn.Parameter, type(None)})


def attend(inputs: Inputs, options: Options, mask: SpatialMask | None) -> tuple[Tensor, Tensor | None]:
    """The output, and the weights if they were asked for."""
    if isinstance(inputs.q, Tensor) and checks.autocasting("cpu" if inputs.q.is_cpu else inputs.q.device.type):
        cast = checks.autocast
        inputs = Inputs(cast(inputs.q), cast(inputs.k), cast(inputs.v), cast(inputs.q_t), cast(inputs.k_t), *inputs[5:])
    if isinstance(inputs.bias, Tensor) and inputs.bias.dtype in (torch.bfloat16, torch.float16):
        inputs = inputs._replace(bias=inputs.bias.float())  # as the kernels take it, so that its plan is found
    if not _watched(inputs) and (plan := known_plan(inputs, options, mask)):
        return _run(plan, _seeded(inputs) if options.dropout else inputs)

    checks.tensors(options.op, inputs, mask)
    options = checks.options(options)
    if inputs.v is None and inputs.q.shape[:-2] != inputs.k.shape[:-2]:
        return rewrites.scores_without_broadcast(inputs, options, _attend_checked), None
    if rewrites.pays_as_linear(inputs, options) and (options.backend != "reference" or saved_tensors_are_hooked()):
        return rewrites.linear_attention(inputs, options, _attend_checked), None
    return _attend_checked(_seeded(inputs) if options.dropout else inputs, options)


def _attend_checked(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor | None]:
    watched = _watched(inputs)
    if not has_kernels(inputs.q.device, inputs.q.dtype):
        as_composition = options.backend not in KERNEL_BACKENDS  # which refuse, and say why
    elif watched:
        as_composition = options.backend in PLAIN_BACKENDS or exporting_to_onnx()
    else:
        as_composition = options.backend in PLAIN_BACKENDS and not saved_tensors_are_hooked()
    if as_composition:
        return plain.attend(inputs, options)

    batch, inputs = inputs.batch, rewrites.for_kernels(inputs)
    if not watched and len(batch) <= 2:
        return _run(plan_for(inputs, options, wanted_by(inputs)), inputs)
    inputs = rewrites.fold_batch(inputs)
    out, weights = (
        ops.attend(inputs, options) if watched else _run(plan_for(inputs, options, wanted_by(inputs)), inputs)
    )
    return rewrites.unfold_batch(out, batch), None if weights is None else rewrites.unfold_batch(weights, batch)


def _run(plan: Plan, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
    if plan.is_plain and not saved_tensors_are_hooked():
        return plain.attend(inputs, plan.options)
    return eager.attend(plan, inputs)


def _seeded(inputs: Inputs) -> Inputs:
    """The seed is a tensor on the device, so that compiled code, checkpoints and CUDA graphs all draw it rightly."""
    return inputs._replace(seed=torch.randint(2**62, (1,), device=inputs.q.device))


def _watched(inputs: Inputs) -> bool:
    """Whether torch must see the call as an op."""
    unusual = torch_is_watching() or not _ORDINARY_TYPES.issuperset(map(type, inputs))
    return unusual or (inputs.q is not None and inputs.q.is_meta)


def saved_tensors_are_hooked() -> bool:
    """As under `checkpoint`, which may run the call again outside `use_backend` and expects the same tensors saved.

    The plain backends then run behind a plan too, and so save what the kernels do.
    """
    if torch.compiler.is_compiling():
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True
