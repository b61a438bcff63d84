"""How each model is trained. Torch is imported where it is used, so that a recipe can be read without it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from weaver.models.config import IEEAFormerConfig, WeaverConfig
from weaver.models.settings import Amount, Count, Settings

if TYPE_CHECKING:
    from torch import optim

    from weaver.models.forecaster import Forecaster

WARM_UP_SHARE = 0.15


@dataclass(frozen=True)
class Recipe(Settings):
    optimizer: Literal["adamw", "adam", "muon"] = "adamw"
    learning_rate: Amount = 3e-3  # the peak
    weight_decay: Amount = 0.05
    schedule: Literal["one_cycle", "steps"] = "one_cycle"
    milestones: tuple[Count, ...] = ()  # for "steps": the epochs after which the rate falls tenfold
    loss: Literal["mae", "huber"] = "mae"  # over observed targets, in real units
    clip_norm: Amount | None = 1.0
    batch_size: Count = 32
    epochs: Count = 15
    patience: Count = 10  # epochs without a better validation MAE

    def make_optimizer(self, model: "Forecaster", *, bfloat16: bool = False) -> "optim.Optimizer":
        """`bfloat16` is for Muon's own matrix products."""
        import torch
        from torch import optim

        from weaver.models.muon import Muon

        if self.optimizer == "muon":
            matrices = model.hidden_matrices()
            others = [parameter for parameter in model.parameters() if parameter not in set(matrices)]
            dtype = torch.bfloat16 if bfloat16 else torch.float32
            return Muon(matrices, others, lr=self.learning_rate, weight_decay=self.weight_decay, dtype=dtype)
        kind = optim.AdamW if self.optimizer == "adamw" else optim.Adam
        return kind(model.parameters(), lr=self.learning_rate, weight_decay=self.weight_decay, fused=True)

    def make_scheduler(self, optimizer: "optim.Optimizer", steps_per_epoch: int) -> "optim.lr_scheduler.LRScheduler":
        """Step it after every optimiser step."""
        from torch import optim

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


RECIPES = {
    WeaverConfig.name: Recipe(optimizer="muon", learning_rate=4e-3, weight_decay=0.2, batch_size=8, epochs=2),
    IEEAFormerConfig.name: Recipe(
        optimizer="adam",
        learning_rate=1e-3,
        weight_decay=1.5e-3,
        schedule="steps",
        milestones=(25, 45, 65),
        loss="huber",
        clip_norm=None,
        batch_size=16,
        epochs=100,
        patience=20,
    ),
}
