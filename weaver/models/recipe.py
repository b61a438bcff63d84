"""How a model is trained: optimiser, schedule and loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import nn, optim

from weaver.checked import Amount, Checked, Count, flag
from weaver.models.muon import Muon

WARM_UP_SHARE = 0.15


class Trainable(Protocol):
    def parameters(self) -> Iterator[nn.Parameter]: ...
    def hidden_matrices(self) -> list[nn.Parameter]: ...


@dataclass(frozen=True)
class Recipe(Checked):
    optimizer: Literal["adamw", "adam", "muon"] = "adamw"
    learning_rate: Amount = flag(3e-3, "the peak of the schedule", "RATE")
    weight_decay: Amount = 0.05
    schedule: Literal["one_cycle", "steps"] = "one_cycle"
    milestones: tuple[Count, ...] = ()  # for "steps": the epochs after which the rate falls tenfold
    loss: Literal["mae", "huber"] = "mae"  # over observed targets, in real units
    clip_norm: Amount | None = 1.0
    batch_size: Count = flag(32, "windows per step, over all processes", "N")
    epochs: Count = flag(15, "passes over the training windows", "N")
    patience: Count = flag(10, "stop after N epochs without a better validation MAE", "N")

    def make_optimizer(self, model: Trainable, *, bfloat16: bool = False) -> optim.Optimizer:
        """`bfloat16` is for Muon's own matrix products."""
        if self.optimizer == "muon":
            matrices = model.hidden_matrices()
            others = [parameter for parameter in model.parameters() if parameter not in set(matrices)]
            dtype = torch.bfloat16 if bfloat16 else torch.float32
            return Muon(matrices, others, lr=self.learning_rate, weight_decay=self.weight_decay, dtype=dtype)
        kind = optim.AdamW if self.optimizer == "adamw" else optim.Adam
        return kind(model.parameters(), lr=self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def make_scheduler(self, optimizer: optim.Optimizer, steps_per_epoch: int) -> optim.lr_scheduler.LRScheduler:
        """Step it after every optimiser step."""
        return optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.rate_share(step, steps_per_epoch))

    def rate_share(self, step: int, steps_per_epoch: int) -> float:
        """The share of `learning_rate` that optimiser step `step`, counted from 0, uses."""
        if self.schedule == "steps":
            return 0.1 ** sum(step >= milestone * steps_per_epoch for milestone in self.milestones)
        # Taken at the middle of each step, so that even a run of one step learns something.
        progress = min((step + 0.5) / (self.epochs * steps_per_epoch), 1.0)
        if progress < WARM_UP_SHARE:
            return progress / WARM_UP_SHARE
        return (1 + math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))) / 2
