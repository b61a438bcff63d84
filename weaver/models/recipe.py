"""How each model is trained. Torch is imported where it is used, so that a recipe can be read without it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from weaver.models.config import IEEAFormerConfig, WeaverConfig
from weaver.models.settings import Amount, Count, Settings

if TYPE_CHECKING:
    from torch import nn, optim

WARM_UP_SHARE = 0.15


@dataclass(frozen=True)
class Recipe(Settings):
    optimizer: Literal["adamw", "adam"] = "adamw"
    learning_rate: Amount = 3e-3  # the peak
    weight_decay: Amount = 0.05
    schedule: Literal["one_cycle", "steps"] = "one_cycle"
    milestones: tuple[Count, ...] = ()  # for "steps": the epochs after which the rate falls tenfold
    loss: Literal["mae", "huber"] = "mae"  # over observed targets, in real units
    clip_norm: Amount | None = 1.0
    batch_size: Count = 32
    epochs: Count = 15
    patience: Count = 10  # epochs without a better validation MAE

    def make_optimizer(self, model: "nn.Module") -> "optim.Optimizer":
        from torch import optim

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
    WeaverConfig.name: Recipe(),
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
