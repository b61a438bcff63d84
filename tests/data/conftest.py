import numpy as np
import pandas as pd
import pytest

from weaver.data import ReadOptions, read_series
from weaver.errors import InputError


@pytest.fixture(autouse=True)
def no_downloads(tmp_path, monkeypatch):
    """No test may reach the real source, or the user's cache."""
    monkeypatch.setenv("WEAVER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("WEAVER_DATA_URL", (tmp_path / "no-mirror").as_uri())


@pytest.fixture
def frame():
    """Thirty quarter hours of three sensors, across a midnight and the end of a month."""
    values = np.random.default_rng(0).integers(300, 22000, (30, 3)) / 10
    times = pd.date_range("2024-01-31 20:00", periods=30, freq="15min", name="time")
    return pd.DataFrame(values, times, ["007", "400001", "Main St"])


@pytest.fixture
def read(tmp_path):
    """Reads text, bytes or any other source with the given options."""

    def read(content, name="data.csv", **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            content = tmp_path / name
        return read_series(content, ReadOptions(**options))

    return read


@pytest.fixture
def refusal(read):
    """The one-line message with which a source is refused."""

    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            read(*arguments, **options)
        assert str(caught.value).isprintable()
        return str(caught.value)

    return refusal
