"""Pictures of a run and of its forecasts."""

from weaver.plots.explanation import draw_explanation
from weaver.plots.prediction import draw_prediction
from weaver.plots.results import draw_run

__all__ = ["draw_explanation", "draw_prediction", "draw_run"]
