"""A call of any of the fused operators, in the shapes that its caller used. `api` gives their meanings."""

from typing import NamedTuple

from torch import Tensor

from weaver_kernels.mask import SpatialMask


class Inputs(NamedTuple):
    """The first fields of `backends.interface.Tensors`. In `kronecker_attention`, q and k are the spatial ones."""

    q: Tensor
    k: Tensor
    v: Tensor | None = None
    q_t: Tensor | None = None
    k_t: Tensor | None = None
    bias: Tensor | None = None
    present: Tensor | None = None
    seed: Tensor | None = None
    mask_index: Tensor | None = None
    mask_bits: Tensor | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.q.shape[: -2 if self.v is None else -3])

    @property
    def mask(self) -> SpatialMask | None:
        if self.mask_index is None:
            return None
        bits = self.mask_index.new_empty(0) if self.mask_bits is None else self.mask_bits
        return SpatialMask(num_queries=self.q.shape[-3], num_nodes=self.k.shape[-3], _index=self.mask_index, _bits=bits)


class Options(NamedTuple):
    op: str
    backend: str  # as requested; "auto" until a plan has chosen
    score: str = "tanimoto"
    eps: float = 0.0
    logit_scale: float | None = None  # D**-0.5 by default
    out_scale: float = 1.0
    causal: bool = False
    dropout: float = 0.0
    return_weights: bool = False


class Wanted(NamedTuple):
    """The gradients that are worth leaving out."""

    q: bool
    k: bool
    bias: bool

    def fitted_to(self, inputs: Inputs) -> "Wanted":
        """Attention's gradients for q and k share nearly all their work, so only the scores leave one out."""
        both = inputs.v is not None or self.q == self.k
        return Wanted(self.q or both, self.k or both, self.bias)


def wanted_by(inputs: Inputs) -> Wanted:
    return Wanted(inputs.q.requires_grad, inputs.k.requires_grad, inputs.bias is not None and inputs.bias.requires_grad)


class Results(NamedTuple):
    out: Tensor
    log_sum_exp: Tensor | None
    weights: Tensor | None


class Gradients(NamedTuple):
    """Of the first fields of `Inputs`."""

    q: Tensor | None
    k: Tensor | None
    v: Tensor | None
    q_t: Tensor | None
    k_t: Tensor | None
    bias: Tensor | None
