"""Fused spatiotemporal attention for PyTorch.

Names load on first use, so that the command line starts without torch and the operators without the `train` extra.
"""

from typing import TYPE_CHECKING

from weaver.lazy import load_on_use

if TYPE_CHECKING:
    from weaver import data as data
    from weaver import graphs as graphs
    from weaver import models as models
    from weaver import nn as nn
    from weaver import plots as plots
    from weaver import training as training
    from weaver.nn.sdpa import scaled_dot_product_attention as scaled_dot_product_attention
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

__getattr__, __dir__ = load_on_use(__name__)
