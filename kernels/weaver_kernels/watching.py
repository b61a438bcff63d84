"""Whether torch has to see what is done to tensors, so that nothing may go behind its back."""

from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")


def torch_is_watching() -> bool:
    """While it compiles, traces or transforms, or runs under a mode. It has no public way to ask about the last two."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def asked_while_compiling(question: Callable[[], Result]) -> Callable[[], Result]:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import the compiler."""
    question._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return question


@asked_while_compiling  # the compiler would otherwise answer False
def exporting_to_onnx() -> bool:
    return torch.onnx.is_in_onnx_export()
