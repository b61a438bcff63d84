"""Pictures of a run, saved as PNG files."""

from weaver.plots.explanation import draw_explanation
from weaver.plots.results import draw_run

__all__ = ["draw_explanation", "draw_run"]
