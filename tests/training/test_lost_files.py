"""Nothing of the user's is replaced or deleted, unless the same call wrote it or the user asked for just that."""

import errno
import os
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from tests.training.samples import QUIET, TINY, contents, traffic
from tests.training.test_training import assert_same_result, interrupt_at
from weaver.errors import InputError
from weaver.training import load_run, placement, processes, train
from weaver.training.step import TrainingStep

BRIEF = QUIET | TINY | {"epochs": 1, "max_batches": 1}
CALLS = {
    "forecast": lambda run, name, **how: run.predict(traffic(), out=name, **how),
    "scores": lambda run, name, **how: run.evaluate(out=name, **how),
    "backtest": lambda run, name, **how: run.evaluate(forecasts=name, **how),
    "sensors": lambda run, name, **how: run.evaluate(by_sensor=name, **how),
}


@pytest.mark.parametrize("kind", CALLS)
def test_an_output_replaces_only_its_own_kind(trained, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(tmp_path))
    path, write = tmp_path / "file.csv", CALLS[kind]
    traffic().tail(3).to_csv(path)  # readings with just the shape of a forecast
    readings = path.read_bytes()
    for name in (path, "~/file.csv"):
        with pytest.raises(InputError, match="--overwrite"):
            write(trained, name)
    assert path.read_bytes() == readings
    write(trained, "~/file.csv", overwrite=True)
    write(trained, path)
    assert path.read_bytes() != readings
    with pytest.raises(InputError, match="--overwrite"):
        CALLS["forecast" if kind != "forecast" else "backtest"](trained, path)
    path.write_bytes(path.read_bytes() + b"my remark")
    with pytest.raises(InputError, match="--overwrite"):
        write(trained, path)


def test_not_even_overwrite_replaces_the_data_or_the_run(trained, export, tmp_path):
    (tmp_path / "link.csv").symlink_to(export)
    for name in (export, tmp_path / "link.csv", trained.folder / "log.csv"):
        with pytest.raises(InputError, match="choose another name"):
            trained.predict(traffic(), out=name, overwrite=True)
    with pytest.raises(InputError, match="a file of its own"):
        trained.evaluate(forecasts=tmp_path / "a.csv", by_sensor=tmp_path / "a.csv")


def test_explain_keeps_a_users_picture(trained, tmp_path):
    (tmp_path / "factors.png").write_bytes(b"mine")
    with pytest.raises(InputError, match="--overwrite"):
        trained.explain(out=tmp_path)
    assert contents(tmp_path) == {"factors.png": b"mine"}


@pytest.mark.parametrize("names", [("north/export.csv", "south/export.csv"), ("i5.north.csv", "i5.south.csv")])
@pytest.mark.parametrize("how", ["overwrite", "resume"])
def test_runs_are_matched_by_their_source(tmp_path, monkeypatch, names, how):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        traffic(days=4, seed=seed).to_csv(name)
    north, south = (train(name, **BRIEF) for name in names)
    before = contents(south.folder)
    assert train(names[0], **{how: True}, **BRIEF).folder == north.folder
    assert contents(south.folder) == before


def test_another_measure_or_other_data_in_memory_is_another_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long = traffic(days=4).melt(ignore_index=False, var_name="sensor", value_name="speed")
    long.assign(volume=7 * long["speed"]).to_csv("long.csv")
    jobs = [("long.csv", "speed"), ("long.csv", "volume"), (traffic(days=4), None), (traffic(days=5), None)]
    folders = [train(data, measure=measure, overwrite=True, **BRIEF).folder for data, measure in [*jobs, jobs[0]]]
    assert len(set(folders)) == 4
    assert folders[-1] == folders[0]


class TestOverwrite:
    @pytest.fixture
    def old(self, export, tmp_path):
        return train(export, tmp_path, **BRIEF)

    def test_a_diverging_rate_leaves_the_old_run(self, old, export):
        before = contents(old.folder)
        with pytest.raises(InputError, match="--learning-rate"):
            train(export, old.folder, overwrite=True, **QUIET, **TINY | {"learning_rate": 1e30})
        assert contents(old.folder) == before

    @pytest.mark.parametrize("writes", [0, 4, 10, 11, 14, 17])  # from 11 on, the new run has finished and is moving up
    def test_a_full_disk_at_any_moment_leaves_one_whole_run(self, old, trained, export, monkeypatch, writes):
        expected = (old if writes < 11 else trained).metrics["test"]
        left = iter(range(writes))

        def sync(descriptor):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            with pytest.raises(OSError, match="No space"):
                train(export, old.folder, overwrite=True, **QUIET, **TINY)
        left_over = load_run(old.folder, device="cpu")
        assert left_over.metrics["test"] == expected
        assert left_over.evaluate()["mae"] == pytest.approx(expected["mae"])

    @pytest.mark.parametrize(("owner", "name", "call"), [(TrainingStep, "__call__", 9), (placement, "write_bytes", 2)])
    def test_an_interrupted_replacement_resumes(self, old, trained, export, monkeypatch, owner, name, call):
        interrupt_at(monkeypatch, owner, name, call)
        with pytest.raises(KeyboardInterrupt):
            train(export, old.folder, overwrite=True, **QUIET, **TINY)
        first_epoch = (old.folder / ".weaver-next" / "log.csv").read_text().splitlines()[1]  # with its seconds
        with monkeypatch.context() as patch:
            patch.setattr(TrainingStep, "__call__", lambda *_: bytearray(1 << 60))
            with pytest.raises(InputError, match="out of memory") if owner is TrainingStep else nullcontext():
                train(out=old.folder, resume=True, **QUIET)
        assert_same_result(train(out=old.folder, resume=True, **QUIET), trained)
        assert first_epoch in (old.folder / "log.csv").read_text()
        assert set(contents(old.folder)) == set(contents(trained.folder))

    def test_a_users_hidden_files_are_kept(self, old, export):
        mine = {".2026-12-01.config.json": b"1", ".20261201.config.json": b"2"}
        for name, content in mine.items():
            (old.folder / name).write_bytes(content)
        train(export, old.folder, overwrite=True, **BRIEF)
        assert mine.items() <= contents(old.folder).items()


def test_renamed_sensors_do_not_resume(tmp_path):
    train(traffic(), tmp_path, **BRIEF)
    with pytest.raises(InputError, match="not the data"):
        train(traffic().rename(columns={"east": "bridge"}), tmp_path, resume=True, **QUIET)


@pytest.mark.parametrize("hoard", [lambda *_: torch.empty(1 << 60, dtype=torch.uint8), lambda *_: bytearray(1 << 60)])
def test_running_out_of_memory_is_one_line(export, tmp_path, monkeypatch, hoard):
    monkeypatch.setattr(TrainingStep, "__call__", hoard)
    with pytest.raises(InputError, match=r"^out of memory: give a --batch-size below 32"):
        train(export, tmp_path, **QUIET, **TINY)


def test_each_process_judges_precision_by_its_own_gpu(monkeypatch):
    assert processes.own_device(torch.device("cuda:1")) == torch.device("cuda:1")
    for name, value in {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    assert processes.own_device(torch.device("cuda")) == torch.device("cuda:3")
