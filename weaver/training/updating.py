"""`update`: a new run that goes on from an old one, with data up to the newest rows."""

import math
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from weaver.data import ReadOptions, Series, Split, read_holidays
from weaver.data.messages import printable, some
from weaver.data.report import overview
from weaver.errors import InputError, memory_advice
from weaver.machine import choose_device
from weaver.training import folder as files
from weaver.training.intervals import fit_intervals
from weaver.training.job import Job, prepare
from weaver.training.matching import Data, read_alike, with_sensors
from weaver.training.placement import check_free, workplace
from weaver.training.processes import launch, process_count
from weaver.training.run import Run, load_run
from weaver.training.settings import SHAPE_OF_THE_TASK, Settings, read_config
from weaver.training.stored import StoredRun
from weaver.training.trainer import announce, begin, record_of, tell
from weaver.training.windows import Windows

PASSES = 1 / 6  # over the data, for each epoch of the old run: a quarter of its steps, since it had 70% of its data
RATE = 0.5  # of the old run's learning rate
UNITS_ROWS = 2016
CALIBRATION = 0.1  # the share of the windows, the newest, that calibrates the intervals


@memory_advice("update on less data, or with a smaller --batch-size")
def update(
    run: StoredRun | str | os.PathLike[str],
    data: Data | None,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    device: str | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Trains on from `run` on all of `data`, with fresh statistics and the data's sensors, into the folder `out`.

    `settings` are those of training and of reading the data. Nothing is scored, since no row is held out.
    """
    old = run if isinstance(run, StoredRun) else load_run(run, device="cpu")
    folder, hardware = Path(out).expanduser(), choose_device(device)
    say = partial(print, flush=True) if verbose else None
    if process_count() > 1:
        raise InputError("an update runs in one process; start it without torchrun")
    if old.folder.resolve() in (folder.resolve(), folder.resolve() / files.REPLACEMENT):
        raise InputError(f"an update leaves {old.folder} as it is; choose another --out")
    check_free(folder, overwrite=overwrite, advice="--overwrite")
    kept = _kept_settings(old, data, settings)
    series = _read(old, data, kept, settings.get("holidays"))
    if say:
        say("\n".join(overview(series)))

    # The intervals come from a model that has seen nothing of the newest rows, as the updated one will not have seen
    # what it forecasts.
    trial = _job(old, series, kept, settings, hardware, CALIBRATION)
    trial.model.to(hardware)
    intervals = fit_intervals(trial, Windows(trial.series, kept.run.history, kept.run.horizon, hardware))
    del trial
    job = _job(old, series, kept, settings, hardware, 0)
    tell((*job.notes, *_changes(old, series)), say)
    # These import Lightning, whose seconds neither a forecast nor bad input should have to wait for.
    from weaver.training.checkpoint import Progress
    from weaver.training.loop import train_epoch
    from weaver.training.step import TrainingStep

    step, progress = TrainingStep(job, launch(hardware)), Progress()
    metrics = announce(job, hardware, say)
    for epoch in range(1, job.settings.recipe.epochs + 1):
        began = time.perf_counter()
        loss = train_epoch(job, step, epoch, show=verbose)
        progress.log.append({"epoch": epoch, "train_loss": loss, "seconds": round(time.perf_counter() - began, 2)})
    progress.best_weights = {name: tensor.cpu() for name, tensor in job.model.eval().state_dict().items()}
    metrics |= {"epochs": len(progress.log), "seconds": round(sum(row["seconds"] for row in progress.log), 2)}

    record = record_of(job, series)
    first_time = min(filter(None, (record.first_time, old.record.first_time)), default=None)
    record = replace(record, first_time=first_time, updated_from=str(old.folder.absolute()))
    with workplace(folder, overwrite=overwrite) as place:
        # The stored recipe stays that of training afresh, so that the next update is as long as this one.
        begin(Run(place, record, job.model, job.usual, intervals), replace(kept, read=series.options))
        progress.publish(place)
        files.write_tensors(place / files.INTERVALS, intervals.state_dict())
        files.write_json(place / files.METRICS, metrics)
    if say:
        say(f"saved in {printable(folder)}; it trained on every row, so score it on later data")
    return Run(folder, record, job.model, job.usual, intervals)


def _kept_settings(old: StoredRun, data: Data | None, given: dict[str, Any]) -> Settings:
    """The old run's settings with the given ones, but for the length and rate of training."""
    fixed = {*SHAPE_OF_THE_TASK, *old.model.config.names(), "test", "patience"} - {"graph"}
    if refused := sorted(fixed & given.keys()):
        raise InputError(f"an update cannot set {refused[0]}; train a new run for that")
    stored = read_config(old.folder / files.CONFIG)
    stored = {name: value for name, value in stored.items() if name not in ReadOptions.names()}
    source = old.record.source if data is None else os.fspath(data) if isinstance(data, str | os.PathLike) else None
    afresh = {"data": source, "bounded": True, "guard": True, "precision": None, "compile": None}
    Settings.from_dict(stored | given)  # checks them all
    lasting = {name: value for name, value in given.items() if name not in ("epochs", "learning_rate")}
    return Settings.from_dict(stored | afresh | lasting)


def _read(old: StoredRun, data: Data | None, settings: Settings, holidays: Any) -> Series:
    record = old.record
    series = read_alike(record, data, settings.read.to_dict())
    if record.step is None:  # the model learned no calendar
        series = replace(series, times=None, step=None)
    if series.times is not None and record.test_time and series.times[-1] < pd.Timestamp(record.test_time):
        raise InputError(f"{series.name} ends at {series.times[-1]}, within the period that the run has trained on")
    # This refuses another network's data, and tells if the readings seem to be in other units.
    screened = old.usual.limits.screen(with_sensors(series.head(UNITS_ROWS), record.sensors))
    if screened.factor is not None:
        series = replace(series, notes=(*series.notes, screened.notes[-1]))
    if holidays is None:
        return series
    return replace(series, holidays=read_holidays(holidays, series.options.date_order).beside(record.holidays))


def _job(
    old: StoredRun, series: Series, kept: Settings, given: dict[str, Any], device: torch.device, held_out: float
) -> Job:
    """The old model's weights, with statistics from all windows but the newest share `held_out`."""
    history, horizon = kept.run.history, kept.run.horizon
    windows = len(series.values) - history - horizon + 1
    validation = range(windows - math.ceil(held_out * windows), windows)
    if validation.start < 1:
        raise InputError(f"too short: {len(series.values)} steps are too few to update on")
    unseen = range(len(series.values) - history, len(series.values) - history)  # where a window's targets are all new
    split = Split(range(validation.start), validation or unseen, unseen, history, horizon)

    passes = given.get("epochs", PASSES * kept.recipe.epochs)
    rate = given.get("learning_rate", RATE * kept.recipe.learning_rate)
    epochs = given.get("epochs", math.ceil(passes))
    recipe = replace(kept.recipe, epochs=epochs, learning_rate=rate, schedule="one_cycle")
    steps = math.ceil(passes / epochs * windows / recipe.batch_size)
    run = replace(kept.run, max_batches=min(steps, kept.run.max_batches or steps))
    job = prepare(series, replace(kept, run=run, recipe=recipe), device, split=split, scaler=old.record.scaler)
    columns = {sensor: index for index, sensor in enumerate(old.record.sensors)}
    job.model.inherit(old.model, [columns.get(sensor) for sensor in series.sensors])
    return job


def _changes(old: StoredRun, series: Series) -> list[str]:
    before, now = set(old.record.sensors), set(series.sensors)
    added = [sensor for sensor in series.sensors if sensor not in before]
    dropped = [sensor for sensor in old.record.sensors if sensor not in now]
    notes = [f"the sensors {some(added)} are new"] if added else []
    notes += [f"the sensors {some(dropped)} are absent from the data, so the new run lacks them"] if dropped else []
    if len(series.values) < old.record.validation_row:
        notes.append("the data is shorter than the old run's training span, and the new statistics rest on it alone")
    return notes
