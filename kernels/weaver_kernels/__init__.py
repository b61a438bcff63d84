"""The attention operators: checks, registration, backend choice, dense references and kernels."""

from weaver_kernels.api import kronecker_attention, kronecker_matmul, masked_attention, tanimoto_scores
from weaver_kernels.backends import use_backend
from weaver_kernels.backends.choice import RefusedError
from weaver_kernels.mask import SpatialMask
from weaver_kernels.plain.scores import SCORES, factor_scores
from weaver_kernels.plan import backend_for

__all__ = [
    "SCORES",
    "RefusedError",
    "SpatialMask",
    "backend_for",
    "factor_scores",
    "kronecker_attention",
    "kronecker_matmul",
    "masked_attention",
    "tanimoto_scores",
    "use_backend",
]
