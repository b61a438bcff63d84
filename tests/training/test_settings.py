from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.training.samples import TINY, as_series, traffic
from weaver.data import ReadOptions, Series
from weaver.errors import InputError
from weaver.models import MODELS, Recipe, WeaverConfig
from weaver.training import job
from weaver.training.settings import RunOptions, Settings, read_config

CPU = torch.device("cpu")


def decided(sensors, windows, processes=1, **given):
    series = Series(np.ones((1, sensors), np.float32), tuple(map(str, range(sensors))))
    return job._decided(Settings.from_dict(given), series, windows, CPU, processes)


@pytest.mark.parametrize("model", MODELS)
def test_every_setting_has_a_name_of_its_own_and_is_saved(model):
    owners = (RunOptions, Recipe, MODELS[model].config_type)
    names = [field.name for owner in (*owners, ReadOptions) for field in fields(owner)]
    assert len(names) == len(set(names)) + 1 and names.count("graph") == 2  # as given, and its kind
    saved = Settings.from_dict({"model": model}).to_dict()
    assert {field.name for owner in owners for field in fields(owner)} <= set(saved)
    assert Settings.from_dict(saved).to_dict() == saved


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epoch": 3}, "did you mean epochs"),
        ({"model": "ieeaformer", "score": "dot"}, "not a setting for the model ieeaformer"),
        ({"model": "lstm"}, "no model 'lstm'"),
        ({"epochs": 0}, "epochs must be"),
        ({"epochs": "ten"}, "epochs must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"format": 4}, "not format 4"),
        ({"seed": -1}, "seed must be"),
        ({"compile": "yes"}, "compile must be"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(InputError, match=message):
        Settings.from_dict(given)


@pytest.mark.parametrize(("graph", "kind"), [("none", "none"), ("correlation", "correlation"), ("roads.csv", "road")])
def test_a_graph_file_restricts_weaver_to_the_road(graph, kind):
    assert Settings.from_dict({"graph": graph}).model.graph == kind


@pytest.mark.parametrize(("name", "text"), [("a.toml", "\ufeffbatch-size = 8"), ("a.JSON", '{"batch_size": 8}')])
def test_config_files(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_config(tmp_path / name) == {"batch_size": 8}


def test_the_shipped_ieeaformer_config_is_its_recipe():
    values = read_config(Path(__file__).parents[2] / "configs" / "ieeaformer-pems08.toml")
    assert Settings.from_dict(values).recipe == MODELS["ieeaformer"].recipe


@pytest.mark.parametrize(("name", "text"), [("a.yaml", b"epochs: 3"), ("a.json", b"[1]"), ("a.toml", b"\xff\xfe")])
def test_other_config_files_are_refused(tmp_path, name, text):
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InputError, match=name):
        read_config(tmp_path / name)


@pytest.mark.parametrize("model", MODELS)
def test_the_default_batch_shrinks_for_large_networks_only(model):
    assert decided(170, 10_000, model=model)[0].recipe.batch_size == MODELS[model].recipe.batch_size
    assert 1 <= decided(8600, 10_000, model=model)[0].recipe.batch_size <= 3
    assert decided(8600, 10_000, model=model, batch_size=64)[0].recipe.batch_size == 64


def test_a_short_series_gets_more_epochs_unless_they_are_set():
    assert decided(5, 100)[0].recipe.epochs > MODELS["weaver"].recipe.epochs == decided(5, 11_000)[0].recipe.epochs
    assert decided(5, 100, epochs=2)[0].recipe.epochs == 2


def test_a_short_series_gets_more_weight_decay_unless_it_is_set():
    assert [decided(5, windows)[0].recipe.weight_decay for windows in (100, 2880, 30_000)] == [2, 1, 0.2]
    assert decided(5, 100, weight_decay=0.1)[0].recipe.weight_decay == 0.1


@pytest.mark.parametrize(
    ("given", "schedule"), [({}, "steps"), ({"epochs": 25}, "one_cycle"), ({"epochs": 1, "schedule": "steps"}, "steps")]
)
def test_a_run_too_short_for_its_milestones_still_lowers_its_rate(given, schedule):
    assert decided(170, 10_000, model="ieeaformer", **given)[0].recipe.schedule == schedule


def test_a_batch_is_no_larger_than_the_data_and_no_smaller_than_the_processes():
    settings, steps = decided(5, 7)
    assert (settings.recipe.batch_size, steps) == (7, 1)
    assert decided(5, 100, processes=32)[0].recipe.batch_size == 32
    with pytest.raises(InputError, match="cannot share"):
        decided(5, 100, processes=4, batch_size=2)


def test_only_long_runs_are_compiled_and_only_with_a_compiler(monkeypatch):
    monkeypatch.setattr(job, "can_compile", lambda device: True)
    assert decided(207, 24_000)[0].run.compile is True
    assert decided(207, 24_000, max_batches=5)[0].run.compile is False
    monkeypatch.setattr(job, "can_compile", lambda device: False)
    assert decided(207, 24_000)[0].run.compile is False
    with pytest.raises(InputError, match="--no-compile"):
        decided(207, 24_000, compile=True)


@pytest.mark.parametrize("rows", [40, 60, 120, 200])
def test_no_test_target_lies_in_the_training_span_however_short_the_series(rows):
    split = job.prepare(as_series(traffic().head(rows)), Settings.from_dict({}), CPU).split
    assert split.train_rows <= split.test.start + split.history


def test_a_series_too_short_for_that_is_refused():
    with pytest.raises(InputError, match="too short"):
        job.prepare(as_series(traffic().head(30)), Settings.from_dict({}), CPU)


def test_an_epoch_holds_each_training_window_at_most_once_in_its_own_order():
    frame = traffic()
    frame.iloc[50:70] = np.nan
    prepared = job.prepare(as_series(frame), Settings.from_dict(TINY), CPU)
    first = prepared.batches(1).flatten().tolist()
    assert len(first) == len(set(first)) > len(prepared.train_starts) - TINY["batch_size"]
    assert set(first) <= set(prepared.split.train) - set(range(46, 64))  # those have no target
    assert first == prepared.batches(1).flatten().tolist() != prepared.batches(2).flatten().tolist()


def test_only_a_files_own_number_decides_its_format():
    named = {name: value for name, value in asdict(WeaverConfig()).items() if name not in ("median", "gates")}
    assert Settings.from_dict(named).model == WeaverConfig()
    assert Settings.from_dict({"format": 1}).model.median is False
    assert Settings.from_dict({"format": 1, "median": True}).model.median is True
