"""Commands that between them use every dependency. `make test-oldest` runs them on the oldest that are declared."""

import h5py
import pandas as pd
import pytest

from tests.training.samples import SENSORS, TINY, TINY_IEEAFORMER, traffic, write_road
from weaver.cli import main

# A user should see no warning. Python itself hides the deprecations that one library raises for another.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", r"error:::weaver(_kernels)?(\..*)?$"
)


def weaver(*words, **settings):
    flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    assert main([*words, *flags]) == 0


@pytest.fixture(autouse=True)
def readings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return traffic()


def assert_plausible(forecast, readings):
    assert forecast.shape == (3, len(SENSORS))
    assert ((forecast > readings.min() / 2) & (forecast < readings.max() * 2)).all(axis=None)


def test_weaver_from_text_to_parquet_and_pictures(readings):
    readings.to_csv("export.csv")
    weaver("train", "export.csv", "--out", "run", "--holidays", "US", **TINY)
    weaver("predict", "run", "export.csv", "--out", "forecast.parquet", "--plot", "forecast.png")
    assert_plausible(pd.read_parquet("forecast.parquet").set_index("time"), readings)
    weaver("explain", "run")


def test_ieeaformer_from_parquet_and_then_a_workbook(readings):
    readings.to_parquet("export.parquet")
    readings.to_excel("export.xlsx")
    write_road("road.csv")
    weaver("train", "export.parquet", "--out", "run", "--graph", "road.csv", "--no-pictures", **TINY_IEEAFORMER)
    weaver("predict", "run", "export.xlsx", "--out", "forecast.csv")
    assert_plausible(pd.read_csv("forecast.csv", index_col="time"), readings)


def test_an_hdf5_file_is_read(readings, capsys):
    with h5py.File("export.h5", "w") as file:
        file["speed"] = readings.to_numpy()
    weaver("inspect", "export.h5", "--start", "2024-01-01", "--step", "1h")
    assert f"{len(SENSORS)} sensors" in capsys.readouterr().out
