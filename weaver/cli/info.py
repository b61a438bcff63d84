"""Show which backends can run here, and why the others cannot."""

import argparse
import importlib.metadata
import platform
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> None:
    import torch

    from weaver_kernels.backends import KERNEL_BACKENDS

    print(f"weaver {_version()}, torch {torch.__version__}, Python {platform.python_version()}\n")
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    served = set()
    for name, backend in KERNEL_BACKENDS.items():
        kind = device_type_of(name)
        devices = gpus if kind == "cuda" and gpus else [torch.device(kind)]
        reasons = {device: backend.unavailable(device) for device in devices}
        served |= {device for device, reason in reasons.items() if reason is None}
        distinct = dict.fromkeys(reasons.values())
        for reason in distinct:  # cards of different kinds may get different answers
            where = ", ".join(str(device) for device in devices if reasons[device] == reason)
            text = f"on {where}: " * (len(distinct) > 1) + (reason or backend.describe())
            _print_row(name, "unavailable" if reason else "ready", text)
    _print_row("torch", "ready", "plain PyTorch on any device; may store N x N")
    _print_row("reference", "ready", "the dense definition, for checking\n")
    for device in (torch.device("cpu"), *gpus):
        _print_choice(device, with_warnings=device in served)  # otherwise the table has said it all


def device_type_of(backend: str) -> str:
    """Where a kernel backend expects its tensors."""
    from weaver_kernels.backends.triton import drivers

    return "cpu" if backend == "cpu" or (backend == "triton" and drivers.interpreted()) else "cuda"


def _print_row(name: str, status: str, text: str) -> None:
    print(f"{name:<11}{status:<13}{text}")


def _print_choice(device: "torch.device", *, with_warnings: bool) -> None:
    """On a GPU this tries the kernels, so a fault in them or a missing compiler shows here."""
    import torch

    from weaver_kernels import backend_for

    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        backend = backend_for(device, torch.float32)
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    print(f"For {device} tensors{card}, auto takes the {backend} backend.")
    if caught and with_warnings:
        print(*(f"Warning: {warning.message}" for warning in caught), sep="\n")


def _version() -> str:
    try:
        return importlib.metadata.version("weaver-attention")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"
