"""The runs behind docs/accuracy.md, and its tables."""

import shutil

import numpy as np
import pytest

from bench import results
from bench.accuracy.__main__ import RESULTS
from bench.accuracy.measure import measure
from bench.accuracy.probes import copied_readings
from bench.accuracy.stid import STID
from bench.accuracy.tables import write_docs
from bench.accuracy.trials import TABLES, Trial
from bench.jobs import ROOT
from tests.training.samples import QUIET, TINY, traffic
from weaver.models import MODELS
from weaver.training import train

PAGES = ("README.md", "docs/accuracy.md")


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def test_the_docs_hold_the_recorded_figures(pages):
    rows = results.read(RESULTS)
    assert {row["name"] for row in rows} <= {trial.name for table in TABLES.values() for trial in table}
    write_docs(rows, pages)
    for page in PAGES:
        assert (pages / page).read_text(encoding="utf-8") == (ROOT / page).read_text(encoding="utf-8")


def test_a_trial_reaches_the_tables_and_records_no_path(pages, monkeypatch):
    traffic().to_csv(pages / "export.csv")
    arguments = [str(pages / "export.csv"), *(f"--set={name}={value}" for name, value in TINY.items())]
    monkeypatch.setattr(Trial, "arguments", lambda trial, runs: [*arguments, "--horizon=12"])
    row = measure(Trial("pems08", "default"), pages / "runs", threads=1)
    assert str(pages) not in str(row)
    write_docs([row | {"date": "2000-01-01"}], pages)
    errors = [row["test"]["mae"], *(scores["model"] for scores in row["missing"].values())]
    assert len(set(errors)) == 4
    cells = " | ".join(f"{error:.2f}" for error in errors)
    assert f"| PEMS08, Weaver | {cells} |" in (pages / PAGES[1]).read_text(encoding="utf-8")
    assert row["copies"]["share"] == 0
    assert row["copies"]["off"] == pytest.approx(errors[0], rel=1e-5)


def test_a_copy_is_a_long_run_of_training_readings_whole_weeks_later():
    values = np.random.default_rng(0).random((200, 3), np.float32)
    values[110:125, 0] = values[10:25, 0]
    values[110:121, 1] = values[10:21, 1]  # too short
    values[170:190, 2] = values[120:140, 2]  # not of the training span
    expected = np.zeros(values.shape, bool)
    expected[110:125, 0] = True
    np.testing.assert_array_equal(copied_readings(values, training_rows=100, rows_per_week=50), expected)


def test_stid_trains_as_a_third_model(tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "stid", STID)
    scores = train(traffic(), tmp_path, model="stid", epochs=8, **QUIET).metrics
    assert scores["test"]["mae"] < scores["baselines"]["last_value"]["mae"]
