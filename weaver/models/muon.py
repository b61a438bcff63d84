"""Muon (Jordan et al., 2024) for a model's hidden matrices, and AdamW for its other parameters, as one optimiser.

`torch.optim.Muon` takes matrices only, one at a time, and always multiplies in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # a quintic that, five times over, takes (0, 1] to about 1
ITERATIONS = 5
ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size (Liu et al., 2025), so one learning rate serves both


class Muon(torch.optim.Optimizer):
    """A matrix may have further axes, as a convolution's has; they count as columns. `dtype` is for the products."""

    def __init__(
        self,
        matrices: Iterable[Tensor],
        others: Iterable[Tensor],
        *,
        lr: float,
        weight_decay: float,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        groups = [{"params": list(matrices)}, {"params": list(others)}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "fused": True})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        matrices, others = self.param_groups
        self._step_matrices(matrices)
        self._step_others(others)

    def _step_matrices(self, group: dict[str, Any]) -> None:
        alike = defaultdict(list)
        for matrix in _with_gradients(group):
            self.state[matrix] = self.state[matrix] or {"momentum": torch.zeros_like(matrix)}
            alike[matrix.shape].append(matrix)
        for shape, matrices in alike.items():
            gradients = [matrix.grad for matrix in matrices]
            momenta = [self.state[matrix]["momentum"] for matrix in matrices]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            ahead = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM)).flatten(2)  # Nesterov
            updates = orthogonalized(ahead, self.dtype).to(ahead.dtype).unflatten(2, shape[1:])
            size = ADAMW_RMS * max(ahead.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, updates.unbind(), alpha=-group["lr"] * size)

    def _step_others(self, group: dict[str, Any]) -> None:
        parameters = _with_gradients(group)
        for parameter in parameters:
            self.state[parameter] = self.state[parameter] or {
                "step": parameter.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        means, squares, steps = (
            [self.state[parameter][key] for parameter in parameters] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


def orthogonalized(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """(count, rows, columns), each with its singular vectors kept and its singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT, dtype).mT
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype).contiguous()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _with_gradients(group: dict[str, Any]) -> list[Any]:
    return [parameter for parameter in group["params"] if parameter.grad is not None]
