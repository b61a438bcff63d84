"""The state of training after an epoch. It is one file, so a kill at any moment leaves a whole epoch to resume from."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from weaver.errors import InputError
from weaver.training.folder import CHECKPOINT, LOG, WEIGHTS, read_tensors, write_bytes, write_tensors
from weaver.training.step import TrainingStep


@dataclass
class Progress:
    log: list[dict[str, Any]] = field(default_factory=list)  # a row per epoch
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best(self) -> dict[str, Any]:
        """The row of the earliest epoch with the lowest validation MAE."""
        return min(self.log, key=lambda row: row["validation_mae"])

    def add(self, row: dict[str, Any], model: torch.nn.Module) -> None:
        self.log.append(row)
        if self.best is row:
            self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}

    def save(self, folder: Path, step: TrainingStep) -> None:
        tensors = step.state() | {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        write_tensors(folder / CHECKPOINT, tensors, {"log": json.dumps(self.log)})
        self.publish(folder)

    def publish(self, folder: Path) -> None:
        """Writes the files that users read."""
        write_tensors(folder / WEIGHTS, self.best_weights)
        write_bytes(folder / LOG, pd.DataFrame(self.log).to_csv(index=False).encode())

    @classmethod
    def restore(cls, folder: Path, step: TrainingStep, steps_per_epoch: int) -> Self:
        """Puts `step` back where the last checkpoint left it; without one, training starts at its beginning."""
        if not (folder / CHECKPOINT).exists():
            return cls()
        tensors, metadata = read_tensors(folder / CHECKPOINT)
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        try:
            progress = cls(json.loads(metadata["log"]), parts.pop("best"))
            step.load_state(parts, len(progress.log) * steps_per_epoch)
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"{folder / CHECKPOINT} does not fit this run: {str(error)[:200]}") from None
        return progress
