"""Reading series of detector readings, and writing forecasts. Names load on first use, to keep `--help` quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from weaver.data.options import ReadOptions, add_read_arguments
from weaver.data.split import Split, split_windows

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
_MODULES = {
    "Holidays": "holidays",
    "read_holidays": "holidays",
    "Plausibility": "plausibility",
    "PRESETS": "presets",
    "fetch_graph": "presets",
    "read_series": "read",
    "Calendar": "series",
    "Series": "series",
    "simulate_traffic": "simulate",
    "write_forecast": "write",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
