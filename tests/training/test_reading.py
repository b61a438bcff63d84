"""A run reads later data as it read its own, and guesses nothing again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.training.samples import QUIET, TINY, contents, counts
from weaver.errors import InputError
from weaver.training import load_run, train

pytestmark = pytest.mark.filterwarnings("ignore::weaver.errors.DataNote")
BRIEF = QUIET | TINY | {"epochs": 1, "max_batches": 1}


def with_cells(frame, *values):
    frame = frame.copy()
    for row, value in enumerate(values, 1):
        frame.iloc[-row, 0] = value
    return frame


@pytest.mark.parametrize(("scale", "codes"), [(1, [-999]), (1, [-1, -999]), (1 / 400, [-1])])
def test_missing_codes_are_stored(tmp_path, scale, codes):
    train(with_cells(scale * counts(), *codes), tmp_path, **BRIEF)
    run, night = load_run(tmp_path, device="cpu"), scale * counts().iloc[:4].clip(upper=5)
    gaps = with_cells(night, *[np.nan] * len(codes))
    assert run.predict(with_cells(night, *codes), guard=False).equals(run.predict(gaps))


def test_minus_one_stays_a_reading_in_signed_data(tmp_path):
    run = train(counts() - 20, tmp_path, **BRIEF)
    assert run.read(with_cells(counts().iloc[8:12], -1)).values[-1, 0] == -1


def test_a_run_of_an_earlier_format_takes_codes_for_missing():
    run = load_run(Path(__file__).parent / "format_2" / "weaver", device="cpu")
    latest = pd.read_csv(run.folder.with_name("latest.csv"), index_col=0, parse_dates=True)
    assert np.isnan(run.read(with_cells(latest / 100, -999, -1)).values[-2:, 0]).all()


def test_utc_times_are_refused_by_a_run_of_local_times_until_the_zone_is_given(counted, tmp_path):
    latest = counts().iloc[200:225]
    latest.tz_localize("Europe/Berlin").tz_convert("UTC").to_csv(tmp_path / "utc.csv", date_format="%Y-%m-%dT%H:%MZ")
    with pytest.raises(InputError, match="--timezone"):
        counted.predict(tmp_path / "utc.csv")
    assert counted.predict(tmp_path / "utc.csv", timezone="Europe/Berlin").equals(counted.predict(latest))


def test_the_id_column_and_the_encoding_are_not_guessed_again(tmp_path):
    long = counts(days=4).rename(columns={"A": "Süd"}).melt(ignore_index=False, var_name="site", value_name="flow")
    long = long.sort_index(kind="stable").assign(quality=15, weather="dry")
    long.to_csv(tmp_path / "report.csv", encoding="cp1252")
    run = train(tmp_path / "report.csv", tmp_path / "run", measure="flow", encoding="cp1252", **BRIEF)
    latest = long.tail(12)
    latest.insert(0, "detector", ["x", "y", "z"] * 4)  # it would pass for the ids
    latest.to_csv(tmp_path / "latest.csv", encoding="cp1252")
    assert (
        load_run(run.folder, device="cpu").predict(tmp_path / "latest.csv").equals(run.predict(tmp_path / "report.csv"))
    )


def test_a_flag_beside_a_runs_config_is_asked_for(tmp_path):
    long = counts(days=4).melt(ignore_index=False, var_name="site", value_name="flow")
    run = train(long, tmp_path / "run", **BRIEF)
    with pytest.raises(InputError, match="speed"):
        train(long, tmp_path / "other", config=run.folder / "config.json", measure="speed", **QUIET)


@pytest.mark.parametrize("step", ["1s", "100ms", "1ms"])
def test_a_runs_size_follows_the_series_whatever_its_step(tmp_path, step):
    values = np.random.default_rng(0).normal(60, 5, (600, 50))
    run = train(values, tmp_path, start="2024-01-01", step=step, **BRIEF)
    assert sum(map(len, contents(tmp_path).values())) < 2 * values.nbytes
    assert run.predict(values).index[0] == pd.Timestamp("2024-01-01") + 600 * pd.Timedelta(step)
