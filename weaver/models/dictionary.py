"""Weaver's traffic phase dictionary."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.models.entmax import entmax15
from weaver.models.forecaster import Task

ATOM_STD = 0.5


class PhaseDictionary(nn.Module):
    """Describes each node's history by a sparse mixture of learned atoms, each (P, atom_width)."""

    def __init__(self, task: Task, atoms: int, atom_width: int) -> None:
        super().__init__()
        self.logits = nn.Linear(task.history, 2 * atoms)
        self.log_temperature = nn.Parameter(torch.zeros(task.num_nodes, 1))
        self.atoms = nn.Parameter(ATOM_STD * torch.randn(atoms, task.history, atom_width))

    def weights(self, history: Tensor) -> Tensor:
        """(B, N, P) -> (B, N, atoms)"""
        return entmax15(F.glu(self.logits(history)) / self.log_temperature.exp())

    def forward(self, history: Tensor) -> Tensor:
        """(B, N, P) -> (B, N, P, atom_width)"""
        weights = self.weights(history).to(self.atoms.dtype)
        return (weights @ self.atoms.flatten(1)).unflatten(-1, self.atoms.shape[1:])
