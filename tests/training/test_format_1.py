"""Runs that the first release stored, trained on synthetic data. Never regenerate them: users have runs like these."""

from pathlib import Path

import pandas as pd
import pytest

from weaver.training import load_run
from weaver.training.settings import Settings

STORED = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("model", ["weaver", "ieeaformer"])
def test_a_stored_run_opens_whole_and_forecasts_as_it_did(model):
    run = load_run(STORED / model, device="cpu")
    expected = pd.read_csv(STORED / f"{model}-forecast.csv", index_col=0, parse_dates=True)
    forecast = run.predict(STORED / "latest.csv")
    assert forecast.index.tolist() == expected.index.tolist()
    assert forecast.columns.tolist() == expected.columns.tolist()
    assert forecast.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-5)

    scores = run.evaluate(STORED / "latest.csv")
    assert scores["mae"] == pytest.approx(run.metrics["test"]["mae"], rel=1e-5)
    for name, stored in run.metrics["baselines"].items():
        assert scores["baselines"][name]["mae"] == pytest.approx(stored["mae"], rel=1e-5)
    assert Settings.from_dict(run.config).run.model == model
    assert len(run.log) == run.metrics["epochs"]
