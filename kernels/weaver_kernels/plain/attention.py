"""The operators in plain PyTorch. `reference` writes the Kronecker product out, and `torch` applies each factor."""

import contextlib

import torch
from torch import Tensor

from weaver_kernels.checks import autocasting
from weaver_kernels.plain import dropout
from weaver_kernels.plain.scores import at_edges, factor_scores, tanimoto
from weaver_kernels.request import Gradients, Inputs, Options


def attend(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor | None]:
    """The output, and the weights if they were asked for."""
    device_type = inputs.q.device.type
    # The operands are cast already; the scores must stay in float32.
    with torch.autocast(device_type, enabled=False) if autocasting(device_type) else contextlib.nullcontext():
        return _attend(inputs, options)


def gradients(inputs: Inputs, options: Options, d_out: Tensor, d_weights: Tensor | None) -> Gradients:
    """By running the forward pass again. `vjp` works inside a registered op, where autograd records nothing."""

    def results(operands: dict[str, Tensor]) -> list[Tensor]:
        return [x for x in attend(inputs._replace(**operands), options) if x is not None]

    operands = {name: x for name in Gradients._fields if (x := getattr(inputs, name)) is not None}
    pull_back = torch.func.vjp(results, operands)[1]
    (found,) = pull_back([d_out] if d_weights is None else [d_out, d_weights])
    return Gradients._make(found.get(name) for name in Gradients._fields)


def kronecker_product(a_t: Tensor, a_s: Tensor, v: Tensor, *, dense: bool) -> Tensor:
    """a_t (B|1,H|1,Pq,P), a_s (B|1,H|1,Nq,N), v (B,P,N,H,Dv) -> (B,Pq,Nq,H,Dv)."""
    if not dense:
        return _over_nodes(a_s, torch.einsum("bhij,bjnhd->binhd", a_t.to(v.dtype), v))
    batch, steps, nodes, heads, width = v.shape
    out_steps, out_nodes = a_t.shape[2], a_s.shape[2]
    a_t, a_s = (a.expand(batch, heads, -1, -1).flatten(0, 1).contiguous() for a in (a_t, a_s))
    graphs = torch.vmap(torch.kron)(a_t, a_s).to(v.dtype)
    values = v.permute(0, 3, 1, 2, 4).reshape(batch * heads, steps * nodes, width)
    return (graphs @ values).view(batch, heads, out_steps, out_nodes, width).permute(0, 2, 3, 1, 4)


def _over_nodes(a_s: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bhmn,binhd->bimhd", a_s.to(v.dtype), v)


def _attend(inputs: Inputs, options: Options) -> tuple[Tensor, Tensor | None]:
    q, k, v, present, mask = inputs.q, inputs.k, inputs.v, inputs.present, inputs.mask
    if v is None:
        return tanimoto(q, k, options.eps).to(q.dtype), None
    over_steps = options.op == "kronecker_attention"
    weights = factor_scores(
        q,
        k,
        options.score,
        options.eps,
        mask,
        bias=inputs.bias,
        present=present,
        causal=options.causal and not over_steps,
        logit_scale=options.logit_scale,
    )
    if present is not None:
        v = v.where(present[..., None, :, None, None] if over_steps else present[..., None, None], 0)
    if over_steps:
        if inputs.q_t is None or inputs.k_t is None:
            return _over_nodes(weights, v), None
        a_t = factor_scores(inputs.q_t, inputs.k_t, options.score, options.eps, causal=options.causal)
        return kronecker_product(options.out_scale * a_t, weights, v, dense=options.backend == "reference"), None

    if inputs.seed is not None:
        weights = weights * dropout.kept(inputs.seed, weights.shape, options.dropout) / (1 - options.dropout)
    out = (weights.to(v.dtype) @ v.transpose(-3, -2)).transpose(-3, -2)
    if not options.return_weights:
        return out, None
    return out, weights if mask is None else at_edges(weights, mask)
