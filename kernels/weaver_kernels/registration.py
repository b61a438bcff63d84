"""Registering a pair of passes with `torch.library`.

`torch.library.custom_op` would do, but its general wrappers cost more than a small call's arithmetic.
"""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("weaver", "DEF")


def define(name: str, schema: str, compute: Callable[..., Any], allocate: Callable[..., Any]) -> Callable[..., Any]:
    """An op for every device. `allocate` gives its results uninitialised, which is all that fake tensors need."""
    _library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides])
    _library.impl(name, torch.compiler.disable(compute), "CompositeExplicitAutograd")
    torch.library.register_fake(f"weaver::{name}", allocate, lib=_library)
    op: Callable[..., Any] = getattr(torch.ops.weaver, name).default
    return op


def differentiate(op: Any, save: Callable[..., None], gradients: Callable[..., Any]) -> None:
    """`save(ctx, inputs, outputs)` keeps what `gradients(ctx, *d_outputs)` needs. Any other derivative raises."""

    def forward(ctx: Any, *inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            outputs = op(*inputs)
        save(ctx, inputs, outputs)
        return outputs

    def backward(ctx: Any, *d_outputs: Any) -> Any:
        return unsupported() if torch.is_grad_enabled() else gradients(ctx, *d_outputs)

    def unsupported(*_: Any) -> None:
        raise NotImplementedError(
            'the kernels have no second (create_graph=True) or forward-mode derivatives; use_backend("torch") has both'
        )

    methods = {"forward": forward, "backward": backward, "jvp": unsupported}
    name = "Weaver" + op._opname.title().replace("_", "")
    function: Any = type(name, (torch.autograd.Function,), {key: staticmethod(f) for key, f in methods.items()})
    _library.impl(op, function.apply, "Autograd")
