"""Reading series of detector readings, and writing forecasts. Names load on first use, to keep `--help` quick."""

from typing import TYPE_CHECKING

from weaver.data.options import ReadOptions, add_read_arguments
from weaver.data.split import Split, split_windows
from weaver.lazy import load_on_use

if TYPE_CHECKING:
    from weaver.data.holidays import Holidays, read_holidays
    from weaver.data.plausibility import Plausibility
    from weaver.data.presets import PRESETS, fetch_graph
    from weaver.data.read import read_series
    from weaver.data.series import Calendar, Series
    from weaver.data.simulate import simulate_traffic
    from weaver.data.write import write_forecast

__all__ = [
    "PRESETS",
    "Calendar",
    "Holidays",
    "Plausibility",
    "ReadOptions",
    "Series",
    "Split",
    "add_read_arguments",
    "fetch_graph",
    "read_holidays",
    "read_series",
    "simulate_traffic",
    "split_windows",
    "write_forecast",
]
__getattr__, __dir__ = load_on_use(__name__)
