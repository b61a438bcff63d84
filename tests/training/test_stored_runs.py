"""Runs that releases stored, trained on synthetic data. Never regenerate them: users have runs like these."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from safetensors.torch import load_file

from tests.training.samples import QUIET, traffic
from weaver.errors import DataNote
from weaver.models import Task, Weaver, restore_model
from weaver.training import load_run, train
from weaver.training.settings import Settings

STORED = Path(__file__).with_name("format_1")


def assert_forecasts_as_it_did(run):
    expected = pd.read_csv(f"{run.folder}-forecast.csv", index_col=0, parse_dates=True)
    forecast = run.predict(run.folder.with_name("latest.csv"))
    assert forecast.index.tolist() == expected.index.tolist()
    assert forecast.columns.tolist() == expected.columns.tolist()
    assert forecast.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)


def test_a_run_of_format_2_forecasts_as_it_did():
    assert_forecasts_as_it_did(load_run(STORED.with_name("format_2") / "weaver", device="cpu"))


def test_a_run_of_format_3_keeps_its_forecast_intervals_holidays_and_limits():
    run = load_run(STORED.with_name("format_3") / "weaver", device="cpu")
    assert_forecasts_as_it_did(run)  # of a holiday
    latest = pd.read_csv(run.folder.with_name("latest.csv"), index_col=0, parse_dates=True)
    expected = pd.read_csv(f"{run.folder}-intervals.csv", parse_dates=["time"])
    pd.testing.assert_frame_equal(run.predict(latest, interval=0.9), expected, check_dtype=False, rtol=1e-4)
    latest.iloc[-1, 0] = 999
    with pytest.warns(DataNote, match="999 from 'north'"):
        run.predict(latest)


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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_description_restores_its_model_without_the_run(version):
    folder = STORED.with_name(f"format_{version}") / "weaver"
    description = json.loads((folder / "run.json").read_text())["model"]
    restored = restore_model(description, load_file(folder / "model.safetensors"))
    assert restored.config == load_run(folder, device="cpu").model.config


def test_a_formats_number_gives_the_default_model_of_its_release():
    default = Weaver(Task(170, steps_per_day=288), Settings.from_dict({"format": 1}).model)
    assert sum(parameter.numel() for parameter in default.parameters()) == 669_090


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_checkpoint_resumes_as_its_release_went_on(tmp_path, version):
    stored = STORED.with_name(f"format_{version}")
    folder = shutil.copytree(stored / "unfinished", tmp_path / "run")
    train(STORED / "latest.csv", folder, resume=True, **QUIET)
    run, expected = load_run(folder, device="cpu"), pd.read_csv(stored / "unbroken-log.csv", index_col="epoch")
    assert run.finished
    assert run.log[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3)


@pytest.mark.filterwarnings("ignore::weaver.errors.DataNote")
def test_a_run_keeps_its_releases_numbering_of_a_headerless_file(tmp_path):
    """Format 2 counted the numeric columns from 0, and those that were not ignored kept their numbers as ids."""
    folder = shutil.copytree(STORED.with_name("format_2") / "unfinished", tmp_path / "run")
    frame = pd.read_csv(STORED / "latest.csv", index_col=0, parse_dates=True)
    expected = load_run(folder, device="cpu").predict(frame).set_axis(list("12345"), axis=1)
    frame.insert(0, "quality", 100.5)
    frame.to_csv(tmp_path / "bare.csv", header=False)
    record, config = (json.loads((folder / name).read_text()) for name in ("run.json", "config.json"))
    record["sensors"], record["read_options"]["ignore_columns"], config["ignore_columns"] = list("12345"), "0", "0"
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "config.json").write_text(json.dumps(config))

    assert load_run(folder, device="cpu").predict(tmp_path / "bare.csv").equals(expected)
    repeated = train(tmp_path / "bare.csv", tmp_path / "again", config=folder / "config.json", **QUIET)
    train(tmp_path / "bare.csv", folder, resume=True, **QUIET)
    for run in (repeated, load_run(folder, device="cpu")):
        assert run.read(tmp_path / "bare.csv").values[-1].tolist() == pytest.approx(frame.iloc[-1, 1:], nan_ok=True)
