"""Whether torch has to see what is done to tensors, so that nothing may go behind its back."""

import torch


def torch_is_watching() -> bool:
    """While it compiles, traces or transforms, or runs under a mode. It has no public way to ask about the last two."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
