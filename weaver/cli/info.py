"""Show which backends can run here, and why the others cannot."""

import argparse
import importlib.metadata
import platform


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    import warnings

    import torch

    from weaver_kernels import backend_for
    from weaver_kernels.backends import KERNEL_BACKENDS

    print(f"weaver {_version()}, torch {torch.__version__}, Python {platform.python_version()}\n")
    for name, backend in KERNEL_BACKENDS.items():
        reason = backend.unavailable(device_type_of(name))
        print(f"{name:<11}{'ready' if reason is None else 'unavailable':<13}{reason or backend.describe()}")
    print(f"{'torch':<11}{'ready':<13}plain PyTorch on any device; may store N x N")
    print(f"{'reference':<11}{'ready':<13}the dense definition, for checking\n")
    with warnings.catch_warnings(action="ignore"):  # the table above has said why
        for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            print(f"For {device} tensors, auto takes the {backend_for(device, torch.float32)} backend.")


def device_type_of(backend: str) -> str:
    """Where a kernel backend expects its tensors."""
    from weaver_kernels.backends import triton

    return "cpu" if backend == "cpu" or (backend == "triton" and triton.interpreted()) else "cuda"


def _version() -> str:
    try:
        return importlib.metadata.version("weaver-attention")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
