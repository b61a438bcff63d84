import argparse
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.data.helpers import assert_reads_as
from weaver.cli import inspect
from weaver.data import PRESETS, ReadOptions, read_series, simulate_traffic, split_windows, write_forecast
from weaver.errors import InputError

PUBLISHED_SPLITS = {
    "metr-la": (23974, 3425, 6850),
    "pems-bay": (36465, 5209, 10419),
    "pems03": (15711, 5237, 5237),
    "pems04": (10181, 3394, 3394),
    "pems07": (16921, 5640, 5640),
    "pems08": (10700, 3567, 3566),
}


@pytest.mark.parametrize("name", PRESETS)
def test_splits_are_the_published_ones(name):
    steps = PRESETS[name].shape[0]
    split = split_windows(steps, ratios=PRESETS[name].ratios)
    assert (len(split.train), len(split.validation), len(split.test)) == PUBLISHED_SPLITS[name]
    assert [*split.train, *split.validation, *split.test] == list(range(steps - 23))
    assert split.train_rows == split.train[-1] + 24


def test_too_short_to_split():
    with pytest.raises(InputError, match="too short"):
        split_windows(25)


def test_zeros_are_judged_from_their_surroundings(read):
    random = np.random.default_rng(0)
    speeds = random.normal(60, 5, (600, 4))
    assert read(speeds).zeros == "missing"
    speeds[100:140, 1] = speeds[300, 2] = 0
    assert read(speeds).zeros == "missing" and np.isnan(read(speeds).values).sum() == 41
    assert not np.isnan(read(speeds, zeros="real").values).any()
    for peak in (2, 200):
        counts = random.poisson(peak * np.sin(np.arange(600) / 30)[:, None] ** 4, (600, 4))
        assert read(counts).zeros == "real" and not np.isnan(read(counts).values).any()
        assert np.isnan(read(counts, zeros="missing").values).sum() == (counts == 0).sum()


def test_a_lone_negative_code_means_missing(read):
    np.testing.assert_array_equal(read(np.array([50, -1, 60, -1])).values[:, 0], [50, np.nan, 60, np.nan])
    np.testing.assert_array_equal(read(np.array([50, -1, -0.5, 0])).values[:, 0], [50, -1, -0.5, 0])


def test_options_survive_json_and_are_checked():
    options = ReadOptions.from_dict({"measure": 0, "zeros": "real", "epochs": 3})
    assert ReadOptions.from_dict(json.loads(json.dumps(options.to_dict()))) == ReadOptions(measure="0", zeros="real")
    assert options.overridden_by(ReadOptions(zeros="missing")).to_dict() == {"zeros": "missing", "measure": "0"}
    with pytest.raises(InputError, match="zeros must be one of"):
        ReadOptions(zeros="maybe")


AWKWARD_IDS = ["007", "=SUM(A1)", "+1", "-2", "@x", "'a'", '"b"', "'=c", "a,b", "a;b", "1e3", "Süd", "NA"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_forecasts_read_back_with_the_same_ids(frame, tmp_path, suffix):
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 99, (30, len(AWKWARD_IDS))), frame.index, AWKWARD_IDS)
    path = tmp_path / "new" / f"forecast{suffix}"
    write_forecast(path, table.to_numpy(), AWKWARD_IDS, table.index)
    assert_reads_as(read_series(path), table)
    if suffix == ".csv":
        assert not any(name.startswith(tuple("=+-@")) for name in pd.read_csv(path).columns)
    write_forecast(path, table.to_numpy()[:, :3], ["0", "1", "2"], None)
    assert read_series(path).sensors == ("0", "1", "2") and read_series(path).times is None


def test_a_failed_write_keeps_the_old_file(frame, tmp_path, monkeypatch):
    def fill_the_disk(self, path, **_):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "forecast.csv"
    path.write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(InputError, match="No space"):
        write_forecast(path, frame.to_numpy(), frame.columns, frame.index)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
    with pytest.raises(InputError, match="must end in"):
        write_forecast(tmp_path / "forecast.xlsx", frame.to_numpy(), frame.columns, frame.index)


def test_simulated_traffic():
    series, graph = simulate_traffic()
    np.testing.assert_array_equal(series.values, simulate_traffic()[0].values)
    assert not np.array_equal(series.values, simulate_traffic(seed=1)[0].values, equal_nan=True)
    assert "synthetic" in series.name and graph.sensors == series.sensors and graph.kind == "roads"
    assert 0 < np.isnan(series.values).mean() < 0.05
    speed, hour, weekday = pd.DataFrame(series.values), series.times.hour, series.times.day_of_week < 5
    assert speed[weekday & (hour == 8)].mean().mean() < 0.75 * speed[~weekday & (hour == 8)].mean().mean()
    change, (upstream, downstream) = speed.diff().fillna(0).to_numpy(), graph.edges
    follows, leads = (
        np.mean(change[2:, a] * change[:-2, b]) for a, b in ((upstream, downstream), (downstream, upstream))
    )
    assert follows > 1.5 * leads > 0


def test_inspect_reports_gaps_dead_sensors_and_the_split(frame, tmp_path, capsys):
    frame["\x1b[2Jdead"], frame["flat"] = np.nan, 5
    frame.drop(frame.index[[4, 5, 9]]).to_csv(tmp_path / "a.csv")
    inspect.add_arguments(parser := argparse.ArgumentParser())
    inspect.run(parser.parse_args([str(tmp_path / "a.csv"), "--history", "6", "--horizon", "5"]))
    output = capsys.readouterr().out
    lines = dict(line.split(maxsplit=1) for line in output.splitlines())
    assert "30 steps x 5 sensors" in lines["data"] and "every 15min" in lines["times"]
    assert "3 step(s) in all; the longest has 2, from 2024-01-31 21:00" in lines["gaps"]
    assert "dead" in lines["dead"] and "flat" in lines["stuck"] and "\x1b" not in output
    assert [lines[part].split()[0] for part in ("train", "validation", "test")] == ["14", "2", "4"]


def test_inspect_names_implausible_cells(frame, tmp_path, capsys):
    frame.iloc[4, 1] = 65535
    frame.to_csv(tmp_path / "a.csv")
    inspect.add_arguments(parser := argparse.ArgumentParser())
    inspect.run(parser.parse_args([str(tmp_path / "a.csv")]))
    assert (
        "1 implausible reading(s) taken as missing: 65535 from '400001' at 2024-01-31 21:00" in capsys.readouterr().out
    )


def test_inspect_needs_no_torch_and_its_flags_no_pandas(frame, tmp_path):
    frame.to_csv(tmp_path / "a.csv")
    script = (
        "import argparse, sys; from weaver.cli import inspect; inspect.add_arguments(p := argparse.ArgumentParser());"
        "assert not {'numpy', 'pandas'} & set(sys.modules); inspect.run(p.parse_args());"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("path", "options", "shape", "step", "zeros", "missing"),
    [
        ("PEMS08/PEMS08.npz", {"preset": "pems08"}, (17856, 170), "5min", "missing", 10560),
        ("METR-LA/metr-la.h5", {}, (34272, 207), "5min", "missing", 575302),
        ("as-saved/pems-bay-march.csv", {"zeros": "real"}, (6036, 26), "5min", "real", 0),
        ("as-saved/long-counts.parquet", {}, (2496, 22), "15min", "real", 4 * 22),
        ("as-saved/per-detector", {"measure": "speed"}, (4220, 3), "5min", "missing", 950),
    ],
)
def test_real_files(read, shared_data, path, options, shape, step, zeros, missing):
    series = read(shared_data / path, **options)
    assert (series.values.shape, series.step, series.zeros) == (shape, pd.Timedelta(step), zeros)
    assert np.isnan(series.values).sum() == missing
