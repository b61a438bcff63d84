import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from weaver.data import Series
from weaver.data.series import numbered
from weaver.errors import InputError
from weaver.plots import draw_prediction
from weaver.plots.canvas import time_unit

SERIES = Series(
    np.full((30, 8), 50, np.float32), numbered(8), pd.date_range("2024", periods=30, freq="5min"), pd.Timedelta("5min")
)
FORECAST = np.tile(50.0 + np.array([0, 9, -8, 7, 1, 5, 4, 3]), (3, 1))


def test_the_picture_shows_readings_forecast_and_band(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch()))
    draw_prediction(tmp_path / "a.png", SERIES, FORECAST, FORECAST - 2, FORECAST + 4, 0.9)
    panels = figures[0].axes
    assert [axes.get_title("left")[-1] for axes in panels] == list("123567")
    lines = {line.get_label(): line.get_xydata().tolist() for line in panels[0].lines}
    assert lines["readings"][-2:] == [[-5, 50], [0, 50]] and lines["forecast"] == [[5, 59], [10, 59], [15, 59]]
    (band,) = panels[0].collections
    assert band.get_label() == "90% interval" and set(band.get_paths()[0].vertices[:, 1]) == {57, 63}
    assert panels[-1].get_xlabel().startswith("minutes")


def test_formats_and_sensors(tmp_path):
    draw_prediction(
        tmp_path / "a.pdf", Series(SERIES.values, SERIES.sensors), FORECAST[:1], FORECAST[:1], FORECAST[:1], sensors="4"
    )
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(InputError, match="no sensor '9'"):
        draw_prediction(tmp_path / "b.png", SERIES, FORECAST, sensors=["9"])
    with pytest.raises(InputError, match="must end in"):
        draw_prediction(tmp_path / "b.csv", SERIES, FORECAST)


def test_horizons_are_in_minutes_unless_they_are_long():
    units = [time_unit(pd.Timedelta(step), 12) for step in ("5min", "15min", "1h", "1D")]
    assert units == [(5, "minutes"), (15, "minutes"), (1, "hours"), (1, "days")]
