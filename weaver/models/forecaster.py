"""The interface that both models share."""

from dataclasses import asdict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from weaver.models.config import ModelConfig, Task
from weaver.models.recipe import Recipe


class Forecaster(nn.Module):
    """`model(readings, observed, time_of_day, weekday, first_row)` gives the scaled forecast, float32 (B, Q, N).

    - readings: scaled, (B, P, N). Those that are not observed are ignored, and may be NaN.
    - observed: bool (B, P, N); by default, every reading that is not NaN.
    - time_of_day, weekday: int64 (B, P + Q), for the input and the target steps. Monday is 0. None without a calendar.
    - first_row: int64 (B,), where each window starts in the training span. Only training with a profile reads it.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[ModelConfig]]
    recipe: ClassVar[Recipe]
    hidden_layers: ClassVar[tuple[str, ...]]  # the submodules that lie between the embeddings and the readout
    config: ModelConfig

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def describe(self) -> dict[str, Any]:
        """What `restore_model` needs beside the state dict, ready for JSON."""
        return {"name": self.name, "task": asdict(self.task), "config": asdict(self.config)}

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if name.partition(".")[0] in self.hidden_layers and parameter.ndim > 1
        ]

    def _check_window(
        self, readings: Tensor, observed: Tensor | None, time_of_day: Tensor | None, weekday: Tensor | None
    ) -> Tensor:
        """Returns `observed`, or its default."""
        task = self.task
        if readings.shape[1:] != (task.history, task.num_nodes):
            raise ValueError(f"readings must be (batch, {task.history}, {task.num_nodes}), not {tuple(readings.shape)}")
        if task.steps_per_day is not None:
            shape = (readings.shape[0], task.history + task.horizon)
            for name, index in (("time_of_day", time_of_day), ("weekday", weekday)):
                if index is None or index.shape != shape or index.dtype != torch.int64:
                    raise ValueError(f"{name} must be int64 {shape}: one index for each input and each target step")
        if observed is None:
            return ~readings.isnan()
        if observed.shape != readings.shape or observed.dtype != torch.bool:
            raise ValueError(f"observed must be bool {tuple(readings.shape)}")
        return observed
