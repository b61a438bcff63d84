import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from matplotlib.image import imread

from tests.training.samples import TINY, TINY_IEEAFORMER, contents, traffic, write_road
from weaver.cli import COMMANDS, main
from weaver.cli import train as train_command
from weaver.training import load_run
from weaver.training.step import TrainingStep

# A formula, broken mathtext, a terminal code and characters that the font lacks.
AWKWARD_IDS = ("=1+1", r"$\frac{$", "red\x1b[31m", "環状線", "007")


def as_flags(settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def is_drawn(path):
    return imread(path).std() > 0.05


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with export.csv and the run that the command made of it."""
    home = tmp_path_factory.mktemp("home")
    traffic(sensors=AWKWARD_IDS).to_csv(home / "export.csv")
    assert main(["train", str(home / "export.csv"), "--out", str(home / "run"), *as_flags(TINY)]) == 0
    return home


def output_and_imports(*words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-X", "importtime", "-m", "weaver", *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_lists_every_command_and_imports_nothing_heavy():
    output, imported = output_and_imports("--help")
    assert all(name in output for name in COMMANDS)
    assert "weaver.cli" in imported
    assert not imported & {"torch", "numpy", "pandas", "lightning", "matplotlib"}


def test_a_forecast_imports_nothing_that_only_training_needs(home):
    imported = output_and_imports("predict", home / "run", home / "export.csv", "--interval", "0.9")[1]
    assert "torch" in imported
    assert not imported & {"lightning", "matplotlib", "scipy"}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: weaver {command}" in capsys.readouterr().out


def test_a_missing_extra_says_how_to_install_it(weaver, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightning", None)
    monkeypatch.setattr(train_command, "run", lambda args: __import__("lightning"))
    status, _, errors = weaver("train", "x.csv")
    assert status == 1
    assert "pip install '.[train]'" in errors


def test_train_draws_its_pictures(home):
    assert all(is_drawn(home / "run" / f"{name}.png") for name in ("curves", "horizons", "forecast"))


def test_ctrl_c_says_how_to_resume_and_that_works(weaver, home, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingStep, "__call__", interrupt)
        status, _, errors = weaver("train", home / "export.csv", "--out", tmp_path, *as_flags(TINY))
    assert status == 130
    status, output, _ = weaver(*errors.rpartition(": weaver ")[2].split(), "--no-pictures")
    assert status == 0
    assert all(words in output for words in ("horizon 3", "overall", "repeat inputs", "last value"))
    assert load_run(tmp_path).metrics["test"] == load_run(home / "run").metrics["test"]


@pytest.mark.parametrize(
    ("base", "flags", "expected"),
    [
        (TINY, "--score softmax --graph road.csv", {"score": "softmax", "graph": "road"}),
        (TINY, "--no-attention --no-dictionary --no-profile", dict.fromkeys(("attention", "dictionary", "profile"), 0)),
        (TINY_IEEAFORMER, "--graph road.csv --no-convolution", {"use_convolution": False, "use_masks": True}),
        (TINY_IEEAFORMER, "--no-masks --no-embeddings", {"use_masks": False, "use_embeddings": False}),
    ],
)
def test_model_flags_reach_the_stored_model(weaver, tmp_path, monkeypatch, base, flags, expected):
    monkeypatch.chdir(tmp_path)
    traffic().to_csv("export.csv")
    road = write_road(tmp_path / "road.csv")
    assert weaver("train", "export.csv", "--out", "run", "--no-pictures", *as_flags(base), *flags.split())[0] == 0
    road.unlink()  # the run holds its own masks
    run = load_run("run")
    assert {name: getattr(run.model.config, name) for name in expected} == expected
    assert run.evaluate()["mae"] == pytest.approx(run.metrics["test"]["mae"])


def test_predict_writes_a_table_whose_ids_are_no_formulas(weaver, home, tmp_path):
    assert weaver("predict", home / "run", home / "export.csv", "--out", tmp_path / "forecast.csv")[0] == 0
    table = pd.read_csv(tmp_path / "forecast.csv", index_col=0, parse_dates=True)
    expected = load_run(home / "run").predict(home / "export.csv")
    assert table.index.tolist() == pd.date_range("2024-01-13", periods=3, freq="h").tolist()
    assert table.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)
    assert table.columns[-1] == "007"
    assert not any(name.startswith("=") for name in table.columns)


def test_evaluate_prints_and_writes_scores(weaver, home, tmp_path):
    status, output, _ = weaver("evaluate", home / "run", "--missing", 0.3, "--out", tmp_path / "scores.json")
    assert status == 0
    assert "30% of inputs" in output
    assert f"{json.loads((tmp_path / 'scores.json').read_text())['mae']:.2f}" in output


def test_explain_draws_ids_as_text_and_no_id_reaches_the_terminal_raw(weaver, home, tmp_path):
    status, output, _ = weaver("explain", home / "run", "--sensor", AWKWARD_IDS[1], "--out", tmp_path)
    assert status == 0
    assert all(is_drawn(tmp_path / f"{name}.png") for name in ("factors", "influences", "dictionary"))
    assert "\x1b" not in output + weaver("predict", home / "run", home / "export.csv")[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "no data"),
        ("train absent.csv", "no such file"),
        ("train export.csv --out run", "already holds a run"),
        ("train export.csv --out export.csv", "is a file"),
        ("train export.csv --out export.csv/run", "Not a directory"),
        ("train export.csv --history 400", "too short"),
        ("train export.csv --model ieeaformer", "--graph FILE"),
        ("train export.csv --graph absent.csv", "absent.csv"),
        ("train export.csv --config absent.toml", "absent.toml"),
        ("train export.csv --set dropout", "NAME=VALUE"),
        ("train export.csv --set config=3", "does not take config"),
        ("train export.csv --set dropout=2", "dropout must be"),
        ("train export.csv --device tpu", "not available"),
        ("train --resume --out absent", "not a run folder"),
        ("predict absent export.csv", "not a run folder"),
        ("predict run export.csv --out export.csv", "readings themselves"),
        ("predict run export.csv --out run/log.csv", "part of the run"),
        ("predict run export.csv --out forecast.xlsx", ".csv"),
        ("predict run export.csv --sensor 007", "--plot"),
        ("update run --out run", "as it is"),
        ("evaluate run --out run/metrics.json", "part of the run"),
        ("explain run --sensor 7", "no sensor '7'"),
        ("demo --out run", "other than a demo"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(weaver, home, monkeypatch, command, message):
    monkeypatch.chdir(home)
    before = contents(home / "run"), (home / "export.csv").read_bytes(), sorted(home.iterdir())
    status, _, errors = weaver(*command.split())
    assert status == 1
    assert errors.count("\n") == 1
    assert message in errors
    assert (contents(home / "run"), (home / "export.csv").read_bytes(), sorted(home.iterdir())) == before


def test_the_demo_can_be_run_twice(weaver, tmp_path, monkeypatch):
    monkeypatch.setattr("weaver.cli.demo.SENSORS", 4)
    monkeypatch.setattr("weaver.cli.demo.DAYS", 2)
    for _ in range(2):
        status, output, _ = weaver("demo", "--out", tmp_path, "--epochs", 1)
        assert status == 0
    assert all(words in output for words in ("Synthetic", "last value", "kernel"))
    assert is_drawn(tmp_path / "forecast.png")


def test_a_days_work(weaver, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    later = traffic(days=14, sensors=AWKWARD_IDS)
    later.iloc[-1, -1] = 65535
    later.to_csv("later.csv")
    commands = [
        "evaluate RUN later.csv --interval 0.9 --forecasts rows.parquet --by-sensor sensors.csv",
        "update RUN later.csv --out new --holidays US",
        "predict new later.csv --interval 0.9",
        "predict new later.csv --interval 0.9 --out forecast.csv --plot band.png --sensor 007",
        "predict new later.csv --at 2024-01-14T08:00 --out forecast.csv",
    ]
    results = [weaver(*(home / "run" if word == "RUN" else word for word in line.split())) for line in commands]
    assert [status for status, _, _ in results] == [0] * len(commands)
    assert all("65535 from '007'" in output + errors for _, output, errors in results[:4])
    assert not any("\x1b" in output + errors for _, output, errors in results)
    assert all(words in results[0][1] for words in ("kind of day average", "baseline", "90% intervals cover"))
    assert is_drawn("band.png")
    assert pd.read_csv("forecast.csv")["time"][0] == "2024-01-14 09:00:00"
