"""STID (Shao et al., CIKM 2022), a peer: `python -m bench.accuracy.stid train DATA --model stid` is `weaver train`."""

import sys
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from weaver.cli import main
from weaver.models import MODELS, Forecaster, ModelConfig, Recipe, Task
from weaver.models.calendar import CalendarEmbeddings
from weaver.models.dropout import Dropout
from weaver.models.forecaster import Window

WIDTH, LAYERS, DROPOUT = 32, 3, 0.15


@dataclass(frozen=True)
class STIDConfig(ModelConfig):
    name = "stid"
    bounded: bool = field(default=False, kw_only=True)


class STID(Forecaster):
    """A residual MLP on each sensor's readings, joined with embeddings of the sensor, time of day and weekday."""

    name, config_type = STIDConfig.name, STIDConfig
    recipe = Recipe(optimizer="adam", learning_rate=2e-3, weight_decay=1e-4, clip_norm=5, epochs=40, patience=40)
    positions_per_batch, least_steps, hidden_layers = 400_000, 0, ()

    def __init__(self, task: Task, config: STIDConfig) -> None:
        super().__init__(task, config)
        assert task.steps_per_day is not None, "STID needs times"
        wide = 4 * WIDTH
        self.readings = nn.Linear(task.history, WIDTH)
        self.sensors = nn.Parameter(nn.init.xavier_uniform_(torch.empty(task.num_nodes, WIDTH)))
        self.calendar = CalendarEmbeddings(task.steps_per_day, WIDTH, WIDTH, std=0.1)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(wide, wide), nn.ReLU(), Dropout(DROPOUT), nn.Linear(wide, wide))
            for _ in range(LAYERS)
        )
        self.readout = nn.Linear(wide, task.horizon)

    def _forecast(self, window: Window) -> Tensor:
        assert self.calendar is not None
        own = self.readings(torch.where(window.observed, window.readings, 0).mT)
        when = (embedding[:, -1:] for embedding in self.calendar(window.time_of_day, window.weekday, self.task.history))
        hidden = torch.cat([part.to(own.dtype).expand_as(own) for part in (own, self.sensors, *when)], dim=-1)
        for layer in self.layers:
            hidden = hidden + layer(hidden)
        return self.readout(hidden).float().mT


if __name__ == "__main__":
    MODELS[STID.name] = STID
    sys.exit(main())
