"""A case made concrete: seeded inputs on a device, the call to time, and its check against the oracle."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import weaver_kernels
from weaver.benchmarks.case import Case
from weaver.benchmarks.masks import synthetic_mask
from weaver_kernels import SpatialMask, verify

Run = Callable[[], Sequence[Tensor]]

_ORACLE_PAIRS = 4_000_000  # a check keeps as many heads and steps as have about this many pairs in all
_ORACLE_NODES = 2000  # the oracle is dense, so beyond this a smaller graph of the same kind stands in


class WrongResult(AssertionError):
    """A result is not what the definition gives, so its time would mean nothing."""


class Problem:
    def __init__(self, case: Case, device: torch.device | str = "cpu", mask: SpatialMask | None = None) -> None:
        """`mask` is needed only where the case names a real one."""
        self.case, self.device = case, torch.device(device)
        self.dtype: torch.dtype = getattr(torch, case.dtype)
        if mask is None and case.mask is not None:
            mask = synthetic_mask(case.mask, case.nodes, case.graphs)
        self.mask = None if mask is None else mask.to(self.device)
        self.pairs = case.nodes**2 if mask is None else mask.num_edges
        self.length = case.steps if case.op == "attention_over_time" else case.nodes  # of the attended axis

        shapes = _shapes(case)
        if case.bias:
            shapes["bias"] = (self.pairs, case.heads) if case.mask else (case.heads, self.length, self.length)
        generator = torch.Generator(self.device).manual_seed(0)
        tensors = {name: torch.randn(shape, generator=generator, device=self.device) for name, shape in shapes.items()}
        tensors = {name: x.to(self.dtype) for name, x in tensors.items()}
        if case.op == "attention_over_time":
            tensors = {name: x if name == "bias" else x.transpose(1, 2) for name, x in tensors.items()}
        self.d_out = tensors.pop("d_out")
        self.inputs = {name: x.requires_grad_(case.backward) for name, x in tensors.items()}
        self.op = getattr(weaver_kernels, case.function)
        self.options = self._options()

    def _options(self) -> dict[str, Any]:
        case = self.case
        given = {"mask": self.mask, "causal": case.causal, "dropout": case.dropout, "return_weights": case.weights}
        options: dict[str, Any] = {name: value for name, value in given.items() if value}
        if case.op == "kronecker_attention":
            scale = 1.0 if case.score == "softmax" else (case.steps * self.pairs / case.nodes) ** -0.5  # as the layer's
            options |= {"score": case.score, "scale": scale}
        if case.present:
            lengths = torch.linspace(0.8 * self.length, self.length, case.batch, device=self.device)[:, None]
            present = torch.arange(self.length, device=self.device) < lengths
            options["present"] = present if case.op == "kronecker_attention" else present[:, None]
        return options

    @property
    def bytes_moved(self) -> int:
        """At the least: the forward pass reads the inputs and writes the output; the backward adds their gradients."""
        inputs = sum(x.nbytes for x in self.inputs.values())
        return 3 * inputs + 2 * self.d_out.nbytes if self.case.backward else inputs + self.d_out.nbytes

    def edge_index(self) -> Tensor:
        """In the order of the bias; for a batch of graphs, sorted by source, as PyTorch Geometric's data sets are."""
        assert self.mask is not None
        edge_index = self.mask.to_edge_index()
        return edge_index[:, edge_index[0].argsort(stable=True)] if self.case.graphs > 1 else edge_index

    def function(self) -> Callable[..., Tensor]:
        """Weaver's operator, as a function of the inputs by name."""
        case, op, options = self.case, self.op, self.options
        if case.graphs > 1:
            edge_index = self.edge_index()
            return lambda **inputs: op(
                **inputs, **options | {"mask": SpatialMask.from_edge_index(edge_index, case.nodes)}
            )
        return (lambda **inputs: op(**inputs, **options)[0]) if case.weights else functools.partial(op, **options)

    def passes(self, function: Callable[..., Tensor]) -> Run:
        """The call to time: `function` of the inputs by name and, if the case has it, the backward pass."""
        d_out = self.d_out if self.case.backward else None
        return passes(functools.partial(function, **self.inputs), list(self.inputs.values()), d_out)

    def ours(self, backend: str = "auto") -> Run:
        return weaver_kernels.use_backend(backend)(self.passes(self.function()))

    def deviations(self, backend: str) -> list[verify.Deviation]:
        return verify.deviations(self.op, self.inputs, backend, **self.options)

    def check(self, backend: str) -> None:
        """Compares output and gradients with the float64 oracle, on as much of the case as that can hold."""
        part = self._part_for_oracle()
        wrong = [deviation for deviation in part.deviations(backend) if not deviation.ok]
        if wrong:
            raise WrongResult(f"{backend} differs from the oracle at {part.case.name}: {wrong}")

    def _part_for_oracle(self) -> "Problem":
        case, mask = replace(self.case, batch=1, backward=True), self.mask
        if case.op == "attention_over_time":
            return Problem(replace(case, nodes=min(case.nodes, 200)), self.device)
        if case.nodes > _ORACLE_NODES:
            case, mask = replace(case, nodes=_ORACLE_NODES, mask=case.mask and f"k{self.pairs // case.nodes}"), None
        matrices = max(_ORACLE_PAIRS // case.nodes**2, 1)
        heads = min(case.heads, matrices)
        steps = min(case.steps, matrices // heads) if case.op == "masked_attention" else case.steps
        return Problem(replace(case, heads=heads, steps=steps), self.device, mask)


def passes(forward: Callable[[], Tensor], leaves: Sequence[Tensor], d_out: Tensor | None) -> Run:
    """Gives the output and, if there is a `d_out`, the leaves' gradients."""

    def run() -> Sequence[Tensor]:
        out = forward()
        return (out,) if d_out is None else (out.detach(), *torch.autograd.grad(out, leaves, d_out))

    return run


def least_bytes(case: Case) -> int:
    """What timing a case holds at once: inputs, two contenders' results, and the mask while it is built."""
    neighbors = int(case.mask[1:]) if case.mask and case.mask[1:].isdigit() else 0
    return 3 * 4 * sum(map(math.prod, _shapes(case).values())) + 80 * case.nodes * neighbors


def _shapes(case: Case) -> dict[str, tuple[int, ...]]:
    b, p, n, h, d = case.batch, case.steps, case.nodes, case.heads, case.width
    values = (b, p, n, h, d)
    if case.op == "kronecker_attention":
        temporal, spatial = (b, p, h, d), (b, n, h, d)
        return {"q_t": temporal, "k_t": temporal, "q_s": spatial, "k_s": spatial, "v": values, "d_out": values}
    if case.op == "kronecker_matmul":
        return {"a_t": (b, h, p, p), "a_s": (b, h, n, n), "v": values, "d_out": values}
    if case.op == "tanimoto_scores":
        return {"q": (b, h, n, d), "k": (b, h, n, d), "d_out": (b, h, n, n)}
    return dict.fromkeys(("q", "k", "v", "d_out"), values)
