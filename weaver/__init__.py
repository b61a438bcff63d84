"""Fused spatiotemporal attention for PyTorch.

Names load on first use, so that the command line starts without torch and the operators without the `train` extra.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from weaver import models as models
    from weaver import nn as nn
    from weaver.training import Run as Run
    from weaver.training import load_run as load_run
    from weaver.training import train as train
    from weaver.training import update as update
    from weaver_kernels import SpatialMask as SpatialMask
    from weaver_kernels import kronecker_attention as kronecker_attention
    from weaver_kernels import kronecker_matmul as kronecker_matmul
    from weaver_kernels import masked_attention as masked_attention
    from weaver_kernels import tanimoto_scores as tanimoto_scores
    from weaver_kernels import use_backend as use_backend

_SUBPACKAGES = ("data", "graphs", "models", "nn", "plots", "training")
_HOMES = {
    "Run": "weaver.training",
    "load_run": "weaver.training",
    "train": "weaver.training",
    "update": "weaver.training",
    "SpatialMask": "weaver_kernels",
    "kronecker_attention": "weaver_kernels",
    "kronecker_matmul": "weaver_kernels",
    "masked_attention": "weaver_kernels",
    "tanimoto_scores": "weaver_kernels",
    "use_backend": "weaver_kernels",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"weaver.{name}")
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]
    raise AttributeError(f"module 'weaver' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_SUBPACKAGES, *_HOMES])
