"""A case made concrete: seeded inputs on a device, the call to time, and its check against the oracle."""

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
from weaver_kernels.backends.interface import Need

Run = Callable[[], Sequence[Tensor]]

_ORACLE_PAIRS = 4_000_000  # a check keeps as many heads and steps as have about this many pairs in all
_ORACLE_NODES = 9000  # the oracle is dense, so beyond this a smaller graph of the same kind stands in
_STAND_IN_NODES = 2000


class WrongResult(AssertionError):
    """A result is not what the definition gives, so its time would mean nothing."""


class Problem:
    def __init__(self, case: Case, device: torch.device | str = "cpu", mask: SpatialMask | None = None) -> None:
        """`mask` is needed only where the case names a real one."""
        self.case, self.device = case, torch.device(device)
        self.dtype: torch.dtype = getattr(torch, case.dtype)
        if mask is None and case.mask is not None:
            mask = synthetic_mask(case.mask, case.nodes)
        self.mask = None if mask is None else mask.to(self.device)
        self.pairs = case.nodes**2 if mask is None else mask.num_edges

        generator = torch.Generator(self.device).manual_seed(0)
        shapes = _shapes(case)
        tensors = {name: torch.randn(shape, generator=generator, device=self.device) for name, shape in shapes.items()}
        tensors = {name: x.to(self.dtype) for name, x in tensors.items()}
        if case.op == "attention_over_time":
            tensors = {name: x.transpose(1, 2) for name, x in tensors.items()}
        self.d_out = tensors.pop("d_out")
        self.inputs = {name: x.requires_grad_(case.backward) for name, x in tensors.items()}

        self.op = getattr(weaver_kernels, case.kernel[0])
        self.options: dict[str, Any] = {} if self.mask is None else {"mask": self.mask}
        if case.op == "kronecker_attention":
            scale = 1.0 if case.score == "softmax" else (case.steps * self.pairs / case.nodes) ** -0.5  # as the layer's
            self.options |= {"score": case.score, "scale": scale}

    @property
    def need(self) -> Need:
        case = self.case
        return Need(*case.kernel, case.width, case.width, self.dtype, self.device.type)

    @property
    def flops(self) -> int:
        return self.case.flops(self.pairs)

    @property
    def bytes_moved(self) -> int:
        """At the least: the forward pass reads the inputs and writes the output; the backward adds their gradients."""
        inputs = sum(x.nbytes for x in self.inputs.values())
        return 3 * inputs + 2 * self.d_out.nbytes if self.case.backward else inputs + self.d_out.nbytes

    def passes(self, function: Callable[..., Tensor]) -> Run:
        """The call to time: `function(*inputs)` and, if the case has it, the backward pass."""
        inputs = list(self.inputs.values())

        def run() -> Sequence[Tensor]:
            out = function(*inputs)
            return (out.detach(), *torch.autograd.grad(out, inputs, self.d_out)) if self.case.backward else (out,)

        return run

    def ours(self, backend: str = "auto") -> Run:
        def call(*inputs: Tensor) -> Tensor:
            with weaver_kernels.use_backend(backend):
                return self.op(*inputs, **self.options)

        return self.passes(call)

    def deviations(self, backend: str) -> list[verify.Deviation]:
        return verify.deviations(self.op, self.inputs, backend, **self.options)

    def check(self, backend: str) -> str:
        """Compares output and gradients with the float64 oracle, and names the slice of the case that this took."""
        part = self._part_for_oracle()
        wrong = [deviation for deviation in part.deviations(backend) if not deviation.ok]
        if wrong:
            raise WrongResult(f"{backend} differs from the oracle at {part.case.name}: {wrong}")
        return part.case.name

    def _part_for_oracle(self) -> "Problem":
        case, mask = replace(self.case, batch=1, backward=True), self.mask
        if case.op == "attention_over_time":
            return Problem(replace(case, nodes=min(case.nodes, 200)), self.device)
        if case.nodes > _ORACLE_NODES:
            case, mask = replace(case, nodes=_STAND_IN_NODES), None
        matrices = max(_ORACLE_PAIRS // case.nodes**2, 1)
        heads = min(case.heads, matrices)
        steps = min(case.steps, matrices // heads) if case.op == "masked_attention" else case.steps
        return Problem(replace(case, heads=heads, steps=steps), self.device, mask)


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
