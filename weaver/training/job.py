"""From a series and settings to an untrained model and the windows to train it on."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from weaver.data import Plausibility, Series, Split, fetch_graph, split_windows
from weaver.data.series import DAY
from weaver.errors import InputError
from weaver.machine import can_compile, has_bfloat16
from weaver.models import MODELS, Forecaster
from weaver.models.build import build_model
from weaver.training.settings import Settings
from weaver.training.statistics import Scaler, Usual
from weaver.training.windows import count_targets

if TYPE_CHECKING:
    from weaver.graphs import Graph

MINUTE = DAY / 1440
# Compiling pays from about this many positions in all, where each step's overhead counts as STEP_POSITIONS more.
COMPILE_POSITIONS, STEP_POSITIONS = 150_000_000, 12_000


@dataclass(frozen=True, eq=False)
class Job:
    settings: Settings  # with nothing left to decide
    series: Series  # without its implausible readings
    split: Split
    scaler: Scaler
    usual: Usual
    model: Forecaster
    target_counts: Tensor  # per window, how many targets were observed
    train_starts: Tensor  # the training windows that have any
    steps_per_epoch: int
    notes: tuple[str, ...]

    def batches(self, epoch: int) -> Tensor:
        """(steps, B) window starts. The order depends on seed and epoch alone; a last partial batch is left out."""
        order = np.random.default_rng([self.settings.run.seed, epoch]).permutation(len(self.train_starts))
        taken = order[: self.steps_per_epoch * self.settings.recipe.batch_size]
        return self.train_starts[torch.from_numpy(taken)].view(self.steps_per_epoch, -1)

    def validation_starts(self) -> Tensor:
        """All validation windows, or under `max_batches` an even spread of them."""
        starts = _scored(self.split.validation, self.target_counts)
        most = (self.settings.run.max_batches or len(starts)) * self.settings.recipe.batch_size
        return starts[:: math.ceil(len(starts) / most)]


def prepare(
    series: Series,
    settings: Settings,
    device: torch.device,
    processes: int = 1,
    *,
    split: Split | None = None,
    scaler: Scaler | None = None,
) -> Job:
    """Splits the series, takes statistics from its training span alone, and builds the model on the CPU."""
    run = settings.run
    split = split or _without_test_targets(split_windows(len(series.values), run.history, run.horizon, series.ratios))
    if series.slots_per_day is None and series.step and series.step < min(MINUTE, DAY / len(series.values)):
        series = replace(series, slots_per_day=1)  # no time of day comes twice, so tables by it would only fill memory
    limits = Plausibility.fit(series.head(split.train_rows))
    series, notes = guarded(series, limits) if run.guard else (series, ())
    target_counts = count_targets(series, run.history, run.horizon)
    for part, starts in (("training", split.train), ("validation", split.validation)):
        if starts and not len(_scored(starts, target_counts)):
            raise InputError(f"{series.name} has no reading in its {part} period; `weaver inspect` shows the gaps")
    train_starts = _scored(split.train, target_counts)
    settings, steps_per_epoch = _decided(settings, series, len(train_starts), device, processes)

    span = series.head(split.train_rows)
    scaler = scaler or Scaler.fit(span.values)
    graph = _road_graph(settings, series)
    torch.manual_seed(run.seed)
    model = build_model(
        settings.model,
        span,
        mean=scaler.mean,
        std=scaler.deviation,
        history=run.history,
        horizon=run.horizon,
        graph=graph,
    )
    return Job(
        settings=settings,
        series=series,
        split=split,
        scaler=scaler,
        usual=Usual.fit(span, limits, scaler.mean),
        model=model,
        target_counts=target_counts,
        train_starts=train_starts,
        steps_per_epoch=steps_per_epoch,
        notes=(*notes, *_holiday_notes(span), *(() if graph is None else graph.notes)),
    )


def guarded(series: Series, limits: Plausibility) -> tuple[Series, tuple[str, ...]]:
    """The series without its implausible readings, and notes on them. A benchmark stays as it was published."""
    if series.options.preset:
        return series, ()
    screened = limits.screen(series)
    return screened.series, screened.notes


def _holiday_notes(span: Series) -> list[str]:
    if span.holidays is None:
        return []
    if span.times is None:
        raise InputError(f"{span.name} has no times, which --holidays needs: give --start and --step")
    none = not span.holidays.on(span.times).any()
    return ["no holiday falls in the training span, so the model takes holidays for weekends"] if none else []


def _without_test_targets(split: Split) -> Split:
    """In a very short series, the last training windows reach past the validation ones into the test's targets."""
    stop = min(split.train.stop, split.test.start - split.horizon + 1)
    if stop < 1:
        raise InputError("too short to train apart from the test's targets; use more data, or a smaller --horizon")
    return replace(split, train=range(stop))


def _scored(windows: range, target_counts: Tensor) -> Tensor:
    starts = torch.arange(windows.start, windows.stop)
    return starts[target_counts[starts] > 0]


def _decided(
    settings: Settings, series: Series, windows: int, device: torch.device, processes: int
) -> tuple[Settings, int]:
    """The settings with every default that depends on data or machine filled in, and the steps in an epoch."""
    run, recipe, model = settings.run, settings.recipe, MODELS[settings.run.model]
    positions = run.history * len(series.sensors)
    batch_size = recipe.batch_size
    if "batch_size" not in settings.given:
        batch_size = min(max(batch_size, processes), max(model.positions_per_batch // positions, 1) * processes)
    batch_size = min(batch_size, windows)
    if batch_size < processes:
        raise InputError(f"{processes} processes cannot share a batch of {batch_size} windows; raise --batch-size")
    steps_per_epoch = windows // batch_size
    epochs = recipe.epochs
    if "epochs" not in settings.given:
        epochs = model.default_epochs(settings.model, windows, batch_size, positions)
    if "weight_decay" not in settings.given:
        recipe = replace(recipe, weight_decay=model.default_weight_decay(steps_per_epoch))
    patience = recipe.patience
    if "patience" not in settings.given:
        patience = max(patience, patience * epochs // recipe.epochs)
    steps_per_epoch = min(steps_per_epoch, run.max_batches or steps_per_epoch)

    if run.precision is None:
        run = replace(run, precision="bfloat16" if has_bfloat16(device) else "float32")
    if run.compile is None:
        work = epochs * steps_per_epoch * (batch_size * positions + STEP_POSITIONS)
        run = replace(run, compile=work >= COMPILE_POSITIONS and can_compile(device))
    elif run.compile and not can_compile(device):
        raise InputError("torch.compile needs a C++ compiler and Python's headers; install them or use --no-compile")
    if recipe.schedule == "steps" and "schedule" not in settings.given and epochs <= min(recipe.milestones, default=0):
        recipe = replace(recipe, schedule="one_cycle")  # it would end before the first cut, still at the full rate
    recipe = replace(recipe, batch_size=batch_size, epochs=epochs, patience=patience)
    return replace(settings, run=run, recipe=recipe, read=series.options), steps_per_epoch


def _road_graph(settings: Settings, series: Series) -> "Graph | None":
    from weaver.graphs import read_graph  # with SciPy, which a forecast need not wait for

    file = settings.run.graph_file
    if file is None and settings.model.needs_road and series.options.preset:
        return read_graph(fetch_graph(series.options.preset), series.sensors)
    return None if file is None else read_graph(file, series.sensors)
