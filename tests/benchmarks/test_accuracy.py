"""The runs behind docs/accuracy.md, and its tables."""

import shutil

import pytest

from bench import results
from bench.accuracy import trials
from bench.accuracy.__main__ import RESULTS
from bench.accuracy.measure import measure
from bench.accuracy.tables import write_docs
from bench.accuracy.trials import TABLES, Trial
from bench.jobs import ROOT
from tests.training.samples import TINY, traffic

PAGES = ("README.md", "docs/accuracy.md")


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def test_the_docs_hold_the_recorded_figures_of_every_trial(pages):
    rows = results.read(RESULTS)
    assert {row["name"] for row in rows} == {trial.name for table in TABLES.values() for trial in table}
    write_docs(rows, pages)
    for page in PAGES:
        assert (pages / page).read_text(encoding="utf-8") == (ROOT / page).read_text(encoding="utf-8")


def test_a_trial_reaches_the_tables_and_records_no_path(pages, monkeypatch):
    traffic().to_csv(pages / "export.csv")
    arguments = [pages / "export.csv", "--no-pictures", *(f"--set={name}={value}" for name, value in TINY.items())]
    monkeypatch.setattr(Trial, "arguments", lambda trial: [*arguments, "--horizon=12"])
    monkeypatch.setattr(trials, "MISSING_SHARES", (0.5,))
    monkeypatch.setattr("bench.accuracy.tables.MISSING_SHARES", (0.5,))
    row = measure(Trial("pems08", "default"), pages / "runs", threads=1)
    assert str(pages) not in str(row)
    write_docs([row | {"date": "2000-01-01"}], pages)
    clean, damaged = row["test"]["mae"], row["missing"]["0.5"]["mae"]
    assert clean != damaged
    assert f"| PEMS08, Weaver | {clean:.2f} | {damaged:.2f} |" in (pages / PAGES[1]).read_text(encoding="utf-8")
