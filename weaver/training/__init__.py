"""Training a forecaster, and using the run folder that this leaves. Needs the `train` extra."""

# ruff: noqa: E402
from weaver.threads import spin_briefly

spin_briefly()

from weaver.training.run import Run, load_run
from weaver.training.trainer import train
from weaver.training.updating import update

__all__ = ["Run", "load_run", "train", "update"]
