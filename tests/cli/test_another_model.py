"""A model needs only its own module and a line in `MODELS`."""

from dataclasses import dataclass

from torch import nn

from tests.training.samples import traffic
from weaver.checked import Count, flag
from weaver.models import MODELS, Forecaster, ModelConfig, Recipe
from weaver.training import load_run


@dataclass(frozen=True)
class PlainConfig(ModelConfig):
    name = "plain"

    units: Count = flag(4, "the hidden layer's width", "N")
    heads: Count = flag(1, "a flag that Weaver has too", "N")


class Plain(Forecaster):
    name, config_type, recipe = PlainConfig.name, PlainConfig, Recipe(epochs=1)
    positions_per_batch, least_steps, hidden_layers, sensor_axes = 100_000, 1, (), {}

    def __init__(self, task, config):
        super().__init__(task, config)
        self.layers = nn.Sequential(nn.Linear(task.history, config.units), nn.Linear(config.units, task.horizon))

    @classmethod
    def build(cls, task, config, span):
        return cls(task, config)

    @classmethod
    def blank(cls, task, config, mask):
        return cls(task, config)

    def _forecast(self, window):
        return self.layers(window.readings.where(window.observed, 0).mT).mT


def test_it_gets_its_flags_and_every_command(weaver, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "plain", Plain)
    monkeypatch.chdir(tmp_path)
    traffic().to_csv("export.csv")
    for command in (
        "train export.csv --out run --model plain --units 6 --heads 2 --no-pictures",
        "evaluate run",
        "update run --out new",
        "predict new export.csv --interval 0.9",
    ):
        assert weaver(*command.split())[0] == 0
    assert load_run("new").model.config == PlainConfig(units=6, heads=2)
