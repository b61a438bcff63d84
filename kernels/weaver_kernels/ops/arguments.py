"""The registered ops' arguments. Torch hands them over as one flat row, which `Arguments` names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from weaver_kernels.request import Inputs, Options, Wanted

# A layer's scale follows N, and a `float` could not stay symbolic as a `Scalar` does.
FORWARD_SCHEMA = (
    "Tensor q, Tensor k, Tensor? v, Tensor? q_t, Tensor? k_t, Tensor? bias, Tensor? present, Tensor? seed, "
    "Tensor? mask_index, Tensor? mask_bits, str op, str backend, str score, float eps, Scalar? logit_scale, "
    "Scalar out_scale, bool causal, float dropout, bool return_weights, bool want_q, bool want_k, bool want_bias"
)
BACKWARD_SCHEMA = f"{FORWARD_SCHEMA}, Tensor? out, Tensor? log_sum_exp, Tensor d_out, Tensor? d_weights"


class Upstream(NamedTuple):
    out: Tensor | None
    log_sum_exp: Tensor | None
    d_out: Tensor
    d_weights: Tensor | None


class Arguments(NamedTuple):
    inputs: Inputs
    options: Options
    wanted: Wanted
    upstream: Upstream | None = None  # for the backward op

    @staticmethod
    def of(row: Sequence[Any]) -> "Arguments":
        options_start = len(Inputs._fields)
        wanted_start = options_start + len(Options._fields)
        upstream_start = wanted_start + len(Wanted._fields)
        return Arguments(
            Inputs._make(row[:options_start]),
            Options._make(row[options_start:wanted_start]),
            Wanted._make(row[wanted_start:upstream_start]),
            Upstream._make(row[upstream_start:]) if len(row) > upstream_start else None,
        )

    def row(self) -> tuple[Any, ...]:
        return *self.inputs, *self.options, *self.wanted, *(self.upstream or ())
