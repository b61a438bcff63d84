"""Runs that releases stored, trained on synthetic data. Never regenerate them: users have runs like these."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from tests.training.samples import QUIET, traffic
from weaver.models import FORMAT_1_WEAVER, Recipe, Task, Weaver
from weaver.training import load_run, train
from weaver.training.settings import Settings, read_config

STORED = Path(__file__).with_name("format_1")


def assert_forecasts_as_it_did(run):
    expected = pd.read_csv(f"{run.folder}-forecast.csv", index_col=0, parse_dates=True)
    forecast = run.predict(run.folder.with_name("latest.csv"))
    assert forecast.index.tolist() == expected.index.tolist()
    assert forecast.columns.tolist() == expected.columns.tolist()
    assert forecast.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)


def test_a_run_of_format_2_forecasts_as_it_did():
    assert_forecasts_as_it_did(load_run(STORED.with_name("format_2") / "weaver", device="cpu"))


@pytest.mark.parametrize("model", ["weaver", "ieeaformer"])
def test_a_stored_run_opens_whole_and_forecasts_as_it_did(model):
    run = load_run(STORED / model, device="cpu")
    assert_forecasts_as_it_did(run)

    scores = run.evaluate(STORED / "latest.csv")
    assert scores["mae"] == pytest.approx(run.metrics["test"]["mae"], rel=1e-5)
    for name, stored in run.metrics["baselines"].items():
        assert scores["baselines"][name]["mae"] == pytest.approx(stored["mae"], rel=1e-5)
    assert Settings.from_dict(run.config).run.model == model
    assert len(run.log) == run.metrics["epochs"]


def test_a_stored_config_still_describes_its_model(tmp_path):
    stored = load_run(STORED / "weaver", device="cpu")
    again = train(traffic(), tmp_path, config=stored.folder / "config.json", epochs=1, **QUIET)
    assert again.model.config == stored.model.config
    assert again.model.state_dict().keys() == stored.model.state_dict().keys()


def test_a_bare_state_dict_loads_into_the_default_of_its_release():
    stored = load_run(STORED / "weaver", device="cpu")
    sizes = ("width", "heads", "key_width", "code_width", "atoms", "atom_width", "transition_width")
    config = replace(FORMAT_1_WEAVER, transition_blocks=1, **{name: stored.config[name] for name in sizes})
    Weaver(stored.model.task, config).load_state_dict(stored.model.state_dict())
    default = Weaver(Task(170, steps_per_day=288), FORMAT_1_WEAVER)
    assert sum(parameter.numel() for parameter in default.parameters()) == 669_090


def test_the_shipped_config_is_the_default_of_that_release():
    settings = Settings.from_dict(read_config(Path(__file__).parents[2] / "configs" / "weaver-0.1.toml"))
    assert (settings.model, settings.recipe) == (FORMAT_1_WEAVER, Recipe())
