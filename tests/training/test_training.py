import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.training.samples import QUIET, TINY, TINY_IEEAFORMER, as_series, contents, traffic, write_road
from weaver.errors import InputError
from weaver.machine import can_compile
from weaver.training import checkpoint, load_run, loop, train
from weaver.training import folder as files
from weaver.training.job import prepare
from weaver.training.processes import launch
from weaver.training.scoring import NonFiniteForecast
from weaver.training.settings import Settings
from weaver.training.step import TrainingStep

CPU = torch.device("cpu")
NO_CHANCE = dict.fromkeys(("dropout", "node_dropout", "hidden_inputs", "swapped_profiles", "silent_sensors"), 0.0)


def interrupt_at(monkeypatch, owner, name, call):
    """Presses Ctrl-C as `owner.name` is called for the `call`th time."""
    original, calls = getattr(owner, name), iter(range(1, 10**6))

    def interrupted(*args, **kwargs):
        if next(calls) == call:
            raise KeyboardInterrupt
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, interrupted)


def assert_same_result(run, other):
    assert (run.folder / files.WEIGHTS).read_bytes() == (other.folder / files.WEIGHTS).read_bytes()
    assert run.log.drop(columns="seconds").equals(other.log.drop(columns="seconds"))
    assert run.metrics["test"] == other.metrics["test"]
    assert run.config == other.config


def test_training_beats_every_baseline(export, tmp_path):
    metrics = train(export, tmp_path, **QUIET, **TINY | {"epochs": 12, "learning_rate": 0.01}).metrics
    assert set(metrics["baselines"]) == {"repeat_inputs", "last_value", "time_of_day_average", "kind_of_day_average"}
    assert all(metrics["test"]["mae"] < scores["mae"] for scores in metrics["baselines"].values())


def test_a_finished_run_holds_its_files_and_no_others(trained):
    expected = {"run.json", "config.json", "model.safetensors", "averages.safetensors", "log.csv", "metrics.json"}
    assert set(contents(trained.folder)) == expected | {"intervals.safetensors"}
    assert trained.metrics["backend"] in ("cpu", "torch")
    assert trained.config["zeros"] == trained.record.read_options.zeros


def test_the_saved_config_repeats_the_run(trained, tmp_path):
    assert_same_result(train(out=tmp_path, config=trained.folder / "config.json", **QUIET), trained)


def test_keywords_override_the_config_file(trained, tmp_path):
    run = train(out=tmp_path, config=trained.folder / "config.json", seed=1, **QUIET)
    assert run.config == trained.config | {"seed": 1}
    assert run.metrics["test"]["mae"] != trained.metrics["test"]["mae"]


@pytest.mark.parametrize("settings", [TINY | {"graph": "correlation", "neighbors": 2}, TINY_IEEAFORMER])
def test_test_period_readings_change_no_mask_scaler_or_eigenvector(settings, tmp_path):
    settings = Settings.from_dict({"graph": write_road(tmp_path / "road.csv")} | settings)
    frame = traffic()
    first = prepare(as_series(frame), settings, CPU)

    def differences(rows):
        changed = frame.copy()
        changed.iloc[rows] = np.random.default_rng(1).uniform(-500, 500, changed.iloc[rows].shape)
        second = prepare(as_series(changed), settings, CPU)
        before, after = (job.model.state_dict() | dict(job.model.named_buffers()) for job in (first, second))
        names = [name for name in before if not torch.equal(before[name], after[name])]
        names += ["scaler"] * (first.scaler != second.scaler)
        before, after = first.usual.to_tensors(), second.usual.to_tensors()
        return names + [name for name in before if not torch.equal(before[name], after[name])]

    assert differences(slice(first.split.train_rows, None)) == []
    noticed = differences(slice(first.split.train_rows))  # so the comparison can tell
    assert {"scaler", "time_of_day", "kind_of_day", "credible"} <= set(noticed)
    assert any("mask" in name for name in noticed)


def test_test_period_readings_change_no_trained_weight(trained, tmp_path):
    frame = traffic()
    frame.iloc[trained.record.test_row + TINY["history"] + TINY["horizon"] - 1 :] *= 3
    run = train(frame, tmp_path, **QUIET, **TINY)
    assert (tmp_path / files.WEIGHTS).read_bytes() == (trained.folder / files.WEIGHTS).read_bytes()
    assert run.metrics["test"]["mae"] > trained.metrics["test"]["mae"]


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_the_loss_is_the_mean_over_observed_targets_in_real_units(loss):
    job = prepare(as_series(traffic()), Settings.from_dict(TINY | NO_CHANCE | {"loss": loss}), CPU)
    step, starts = TrainingStep(job, launch(CPU)), job.batches(1)[0]
    batch = step.windows.cut(starts)
    scaled = job.model(job.scaler.scale(batch.inputs), None, batch.time_of_day, batch.weekday, starts)
    error = (job.scaler.unscale(scaled.detach()) - batch.targets).abs()
    assert error.isnan().any()
    expected = error if loss == "mae" else torch.where(error < 1, error**2 / 2, error - 0.5)
    assert step(starts).item() == pytest.approx(expected.nanmean().item(), rel=1e-5)


def test_gradients_are_summed_in_a_fixed_order_and_the_callers_mode_returns():
    job = prepare(as_series(traffic()), Settings.from_dict(TINY), CPU)
    modes = []
    next(job.model.parameters()).register_hook(lambda _: modes.append(torch.are_deterministic_algorithms_enabled()))
    TrainingStep(job, launch(CPU))(job.batches(1)[0])
    assert modes == [True]
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.skipif(not can_compile(CPU), reason="torch.compile needs a C++ compiler")
def test_a_compiled_run_follows_the_eager_one_with_one_graph(export, trained, tmp_path):
    with torch._dynamo.config.patch(error_on_recompile=True):
        run = train(export, tmp_path, compile=True, **QUIET, **TINY)
    assert run.metrics["compiled"]
    assert run.log["train_loss"].tolist() == pytest.approx(trained.log["train_loss"].tolist(), rel=1e-4)
    assert run.metrics["test"]["mae"] == pytest.approx(trained.metrics["test"]["mae"], rel=1e-4)


def test_early_stopping_keeps_the_best_epoch(export, trained, tmp_path, monkeypatch):
    scripted, weights = iter([5.0, 3.0, 4.0, 3.0, 1.0]), []

    def validate(job, step, show):
        weights.append({name: tensor.clone() for name, tensor in job.model.state_dict().items()})
        return dict.fromkeys(("mae", "rmse", "mape"), next(scripted))

    monkeypatch.setattr(loop, "_validate", validate)
    run = train(export, tmp_path, **QUIET, **TINY | {"epochs": 9, "patience": 2})
    assert (run.metrics["epochs"], run.metrics["best_epoch"]) == (4, 2)
    for model in (run.model, load_run(tmp_path, device="cpu").model):
        torch.testing.assert_close(model.state_dict(), weights[1], rtol=0, atol=0)


def test_a_nan_forecast_stops_the_run(export, tmp_path):
    with pytest.raises(NonFiniteForecast, match="--learning-rate"):
        train(export, tmp_path, **QUIET, **TINY | {"learning_rate": 1e30})
    assert not (tmp_path / files.METRICS).exists()


def test_a_trial_scores_no_test_window(export, tmp_path):
    metrics = train(export, tmp_path, **QUIET, **TINY | {"test": False, "max_batches": 1, "batch_size": 4}).metrics
    assert not {"test", "baselines"} & set(metrics)
    assert 0 < metrics["validation"]["count"] <= 4 * TINY["horizon"] * 5


def test_data_without_times_trains_without_a_calendar(tmp_path):
    run = train(traffic().to_numpy(), tmp_path, **QUIET, **TINY | {"precision": "bfloat16"})
    assert set(run.metrics["baselines"]) == {"repeat_inputs", "last_value"}
    assert run.predict(traffic().to_numpy()).index.tolist() == [1, 2, 3]


def test_a_period_without_readings_is_refused_before_a_folder_is_made(tmp_path):
    frame = traffic()
    frame.iloc[190:240] = np.nan
    with pytest.raises(InputError, match="no reading in its validation period"):
        train(as_series(frame), tmp_path / "run", **QUIET, **TINY)
    assert not (tmp_path / "run").exists()


class TestFolder:
    def test_a_run_is_not_overwritten_unasked_nor_for_bad_input(self, export, tmp_path):
        train(export, tmp_path, **QUIET, **TINY)
        before = contents(tmp_path)
        with pytest.raises(InputError, match="--resume or --overwrite"):
            train(export, tmp_path, **QUIET, **TINY)
        with pytest.raises(InputError, match="too short"):
            train(traffic().head(8), tmp_path, overwrite=True, **QUIET, **TINY)
        assert contents(tmp_path) == before

    def test_overwriting_leaves_other_files_alone(self, export, tmp_path):
        train(export, tmp_path, **QUIET, **TINY)
        (tmp_path / "notes.txt").write_text("mine")
        assert train(export, tmp_path, overwrite=True, **QUIET, **TINY | {"epochs": 1}).metrics["epochs"] == 1
        assert (tmp_path / "notes.txt").read_text() == "mine"

    @pytest.mark.parametrize("name", ["log.csv", "config.json", "run.json"])
    @pytest.mark.parametrize("how", [{}, {"overwrite": True}, {"resume": True}])
    def test_a_strangers_file_of_the_same_name_is_kept(self, export, tmp_path, name, how):
        (tmp_path / name).write_text('{"mine": 1}')
        with pytest.raises(InputError):
            train(export, tmp_path, **how, **QUIET, **TINY)
        assert contents(tmp_path) == {name: b'{"mine": 1}'}

    def test_default_folders_are_numbered(self, export, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        names = [train(export, resume=resume, **QUIET, **TINY).folder.name for resume in (False, False, True)]
        assert names == ["export-weaver", "export-weaver-2", "export-weaver-2"]

    def test_a_run_in_progress_is_left_to_its_process(self, export, tmp_path, monkeypatch):
        validate = loop._validate

        def meanwhile(*args, **kwargs):
            for how in ("resume", "overwrite"):
                with pytest.raises(InputError, match="another process"):
                    train(export, tmp_path, **{how: True}, **QUIET, **TINY)
            return validate(*args, **kwargs)

        monkeypatch.setattr(loop, "_validate", meanwhile)
        assert train(export, tmp_path, **QUIET, **TINY).finished


class TestResume:
    @pytest.mark.parametrize(
        ("owner", "name", "call"),
        [
            (TrainingStep, "__call__", 2),  # before any checkpoint
            (TrainingStep, "__call__", 9),
            (os, "fsync", 7),  # while writing the second checkpoint
            (checkpoint.Progress, "publish", 2),  # between the last checkpoint and its weights
        ],
    )
    def test_ctrl_c_anywhere_gives_the_unbroken_result(self, export, trained, tmp_path, monkeypatch, owner, name, call):
        interrupt_at(monkeypatch, owner, name, call)
        with pytest.raises(KeyboardInterrupt) as interrupt:
            train(export, tmp_path, **QUIET, **TINY)
        assert f"--resume --out {tmp_path}" in interrupt.value.__notes__[0]
        assert_same_result(train(out=tmp_path, resume=True, **QUIET), trained)

    def test_ieeaformer_resumes_with_its_batch_norm_and_milestones(self, export, tmp_path, monkeypatch):
        settings = TINY_IEEAFORMER | {"graph": write_road(tmp_path / "road.csv"), "epochs": 3, "milestones": [1]}
        unbroken = train(export, tmp_path / "unbroken", **QUIET, **settings)
        interrupt_at(monkeypatch, TrainingStep, "__call__", 15)
        with pytest.raises(KeyboardInterrupt):
            train(export, tmp_path / "run", **QUIET, **settings)
        assert not load_run(tmp_path / "run").finished
        assert_same_result(train(export, tmp_path / "run", resume=True, **QUIET, **settings), unbroken)

    @pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
    def test_a_killed_process_gives_the_unbroken_result(self, export, trained, tmp_path):
        script = f"""
import os, signal, torch
from weaver.training import train
torch.set_num_threads({torch.get_num_threads()})
calls = []
def dying(descriptor):
    calls.append(descriptor)
    if len(calls) == 7:  # half way through the second checkpoint
        os.truncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = dying
train({str(export)!r}, {str(tmp_path)!r}, **{QUIET | TINY!r})
"""
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == -signal.SIGKILL
        assert_same_result(train(out=tmp_path, resume=True, **QUIET), trained)
        assert set(contents(tmp_path)) == set(contents(trained.folder))

    def test_other_settings_or_data_are_refused(self, export, tmp_path, monkeypatch):
        interrupt_at(monkeypatch, TrainingStep, "__call__", 9)
        with pytest.raises(KeyboardInterrupt):
            train(export, tmp_path, **QUIET, **TINY)
        before = contents(tmp_path)
        with pytest.raises(InputError, match="began with epochs = 2"):
            train(export, tmp_path, resume=True, epochs=5, **QUIET)
        with pytest.raises(InputError, match="not the data"):
            train(traffic(seed=1), tmp_path, resume=True, **QUIET)
        assert contents(tmp_path) == before

    def test_a_finished_run_stays_as_it_is(self, trained):
        before = contents(trained.folder)
        assert train(out=trained.folder, resume=True, **QUIET).metrics == trained.metrics
        assert contents(trained.folder) == before


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_two_processes_train_and_score_as_one(export, tmp_path):
    # An odd batch and an odd number of test windows, so that the two shares differ.
    settings = TINY | NO_CHANCE | {"batch_size": 31, "history": 3}
    alone = train(export, tmp_path / "alone", **QUIET, **settings).metrics
    assert alone["windows"]["test"] % 2
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1"]
    command = ["-m", "weaver", "train", export, "--config", "settings.json", "--out", "two", "--device", "cpu"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [sys.executable, *torchrun, *command, "--no-pictures"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("test scores") == 1
    run = load_run(tmp_path / "two", device="cpu")
    shared, rescored = run.metrics, run.evaluate()
    assert shared["processes"] == 2
    assert shared["test"]["count"] == alone["test"]["count"]
    for metric in ("mae", "rmse", "mape"):
        assert shared["test"][metric] == pytest.approx(rescored[metric], rel=1e-6)
        assert shared["test"][metric] == pytest.approx(alone["test"][metric], rel=1e-4)
        for name, scores in alone["baselines"].items():
            assert shared["baselines"][name][metric] == pytest.approx(scores[metric], rel=1e-12)
