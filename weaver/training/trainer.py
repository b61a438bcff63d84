"""`train`: from a data file to a finished run folder."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from weaver.data import ReadOptions, Series, read_holidays, read_series
from weaver.data.messages import printable
from weaver.data.report import overview
from weaver.errors import InputError, memory_advice, note
from weaver.machine import choose_device
from weaver.models.forecaster import Description
from weaver.training import folder as files
from weaver.training.evaluation import summary
from weaver.training.intervals import fit_intervals
from weaver.training.job import Job, prepare
from weaver.training.matching import Data
from weaver.training.placement import check_free, default_folder, latest_begun, workplace
from weaver.training.processes import is_first_process, launch, own_device, process_count
from weaver.training.record import Record, fingerprint
from weaver.training.report import score_table
from weaver.training.run import Run, load_run
from weaver.training.scoring import tally
from weaver.training.settings import Settings, read_config, whole_path
from weaver_kernels import backend_for

Say = Callable[[str], None] | None


@memory_advice("train on less data, or with a smaller --batch-size")
def train(
    data: Data | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    pictures: bool = True,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Trains a forecaster on `data` (a file, folder, preset name, DataFrame or array) and saves it in the folder `out`.

    `settings`, such as `epochs=10` or `score="softmax"`, are those of docs/training.md; they override the `config`
    file. `resume` continues the run in `out`, to the result that it would have reached unbroken.
    """
    if resume and overwrite:
        raise InputError("choose one of --resume and --overwrite")
    say = partial(print, flush=True) if verbose and is_first_process() else None
    given = {} if config is None else read_config(Path(config).expanduser())
    if "settled" in given:  # a run's config: what is given now is asked for, whatever its data had settled
        given["settled"] = ReadOptions.from_dict(given).overridden_by(ReadOptions.from_dict(settings)).settled
    given |= settings
    if data is not None:
        given["data"] = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    source, measure = whole_path(given.get("data")), given.get("measure")
    default = partial(default_folder, source, given.get("model") or "weaver")
    folder = default(partial(_is_from, source, measure)) if out is None else Path(out).expanduser()

    begun = latest_begun(folder)
    resume = resume and ((begun / files.CONFIG).exists() or (data is None and source is None))
    record = Record.load(begun) if resume else None
    if record is not None and record.updated_from and not (begun / files.METRICS).exists():
        raise InputError(f"{folder} is an update that was cut short; repeat `weaver update` with --overwrite")
    chosen = _resumed_settings(begun, given) if resume else Settings.from_dict(given)
    if out is not None and not resume and is_first_process():
        check_free(folder, overwrite=overwrite)
    hardware = own_device(choose_device(device))
    series = _read(data, chosen, record)
    if resume and (begun / files.METRICS).exists():
        if begun != folder and is_first_process():
            with workplace(folder, resume=True):  # a finished replacement has only to move up
                pass
        if say:
            say(f"{printable(folder)} has already finished")
        return load_run(folder, device=device)
    if say:
        say("\n".join(overview(series)))

    job = prepare(series, chosen, hardware, process_count())
    tell(job.notes, say)
    record = record_of(job, series)
    if out is None and not resume:  # only now is the measure known, and another run may have taken the name meanwhile
        folder = default(partial(_has_same_data, record) if overwrite else None)
    with workplace(folder, resume=resume, overwrite=overwrite) if is_first_process() else nullcontext(folder) as place:
        run = Run(place, record, job.model, job.usual, None)
        if is_first_process():
            begin(run, job.settings)
        try:
            with memory_advice(f"give a --batch-size below {job.settings.recipe.batch_size}, or fewer sensors"):
                run = replace(_train_and_score(job, run, hardware, say), folder=folder)
        except KeyboardInterrupt as interrupt:
            command = f"weaver train --resume --out {shlex.quote(str(folder))}"
            interrupt.add_note(f"To go on from the last whole epoch: {command}")
            raise
    if pictures and is_first_process():
        from weaver.plots import draw_run

        draw_run(run, job.series)
    if say:
        say(f"saved in {printable(folder)}")
    return run


def tell(notes: tuple[str, ...], say: Say) -> None:
    for line in notes if is_first_process() else ():
        (say or note)(printable(line))


def _is_from(source: str | None, measure: object, record: Record) -> bool:
    """Whether the run was trained on that source, and on that measure if one is named."""
    if measure is not None and str(measure).casefold() not in map(
        _folded, (record.measure, record.read_options.measure)
    ):
        return False
    if source is None or record.source is None:
        return source == record.source
    return Path(source).resolve() == Path(record.source).resolve()


def _folded(name: str | None) -> str:
    return (name or "").casefold()


def _has_same_data(new: Record, old: Record) -> bool:
    """A file may have grown since. Data from memory has only its readings to be known by."""
    same_readings = new.source is not None or new.fingerprint == old.fingerprint
    return _is_from(new.source, None, old) and new.measure == old.measure and same_readings


def _resumed_settings(folder: Path, given: Mapping[str, Any]) -> Settings:
    """The run's own settings. Those given now must agree, but the data may have moved, or the compiler gone."""
    stored = Settings.from_dict(read_config(folder / files.CONFIG)).to_dict()
    settings = Settings.from_dict(stored | {name: value for name, value in given.items() if value is not None})
    for name, value in settings.to_dict().items():
        if name in given and name not in ("data", "compile", "settled") and value != stored.get(name):
            raise InputError(f"{folder} began with {name} = {stored.get(name)}, so it cannot resume with {value}")
    return settings


def _read(data: Data | None, settings: Settings, resumed: Record | None) -> Series:
    source = settings.data if data is None else data
    if source is None:
        raise InputError("there is no data to train on: give a file, a folder or a preset such as pems08")
    options = settings.read if resumed is None else resumed.read_options
    series = source if isinstance(source, Series) else read_series(source, options)
    if resumed is not None:
        if (fingerprint(series), series.sensors) != (resumed.fingerprint, resumed.sensors):
            raise InputError(f"{series.name} is not the data that the run began with; start a new run for it")
        return replace(series, holidays=resumed.holidays, slots_per_day=resumed.model.task.steps_per_day)
    if settings.run.holidays is None:
        return series
    return replace(series, holidays=read_holidays(settings.run.holidays, series.options.date_order))


def record_of(job: Job, series: Series) -> Record:
    """`series` is the job's as it was read, implausible readings included."""
    split = job.split
    return Record(
        model=Description(job.model.task, job.model.config),
        scaler=job.scaler,
        sensors=series.sensors,
        step_seconds=None if series.step is None else series.step.total_seconds(),
        measure=series.measure,
        read_options=series.options,
        source=job.settings.data,
        rows=len(series.values),
        fingerprint=fingerprint(series),
        validation_row=split.validation.start,
        test_row=split.test.start,
        first_time=None if series.times is None else series.times[0].isoformat(),
        test_time=None if series.times is None else series.times[split.test.start].isoformat(),
        batch_size=max(job.settings.recipe.batch_size // process_count(), 1),
        holidays=series.holidays,
    )


def begin(run: Run, settings: Settings) -> None:
    """Writes what is known from the start."""
    resumed = files.holds_run(run.folder)
    if not resumed:
        run.record.save(run.folder)
    files.write_json(run.folder / files.CONFIG, settings.to_dict())
    files.write_tensors(run.folder / files.AVERAGES, run.usual.to_tensors())
    if resumed:  # last, since it gives the format of the others
        run.record.save(run.folder)


def announce(job: Job, device: torch.device, say: Say) -> dict[str, Any]:
    """What is about to be trained, and on what: the start of metrics.json."""
    options, recipe, split = job.settings.run, job.settings.recipe, job.split
    metrics: dict[str, Any] = {
        "model": options.model,
        "parameters": sum(parameter.numel() for parameter in job.model.parameters()),
        "backend": backend_for(device, getattr(torch, str(options.precision)), len(job.series.sensors)),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "processes": process_count(),
        "threads": torch.get_num_threads(),
        "precision": options.precision,
        "compiled": options.compile,
        "torch": torch.__version__,
        "windows": {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)},
    }
    if say:
        say("windows: " + ", ".join(f"{count:,} {part}" for part, count in metrics["windows"].items() if count))
        say(
            f"{options.model}: {metrics['parameters']:,} parameters, {recipe.epochs} epochs of {job.steps_per_epoch} "
            f"batches of {recipe.batch_size}, on {metrics['device']} in {options.precision}, "
            f"backend {metrics['backend']}" + (", compiled (the first step waits for that)" if options.compile else "")
        )
    return metrics


def _train_and_score(job: Job, run: Run, device: torch.device, say: Say) -> Run:
    from weaver.training.loop import fit
    from weaver.training.step import TrainingStep

    options, split = job.settings.run, job.split
    step = TrainingStep(job, launch(device))
    metrics = announce(job, step.fabric.device, say)
    # The first process decides whether the run is a replacement, and the others resume from the same checkpoint.
    progress = fit(job, step, step.fabric.broadcast(run.folder), say)
    metrics |= {
        "epochs": len(progress.log),
        "best_epoch": progress.best["epoch"],
        "seconds": round(sum(row["seconds"] for row in progress.log), 2),
        "validation": {name: progress.best[f"validation_{name}"] for name in ("mae", "rmse", "mape")},
    }
    part = "test" if options.test else "validation"
    starts = torch.arange(split.test.start, split.test.stop) if options.test else job.validation_starts()
    how: dict[str, Any] = {"shared": step.fabric.world_size > 1, "progress": part if say else None}
    scores = summary(tally(run.forecasts(), step.windows, starts, run.batch_size, **how), run.record.sensors)
    baselines, metrics["verdict"] = scores.pop("baselines"), scores.pop("verdict")
    metrics |= {part: scores, "baselines" if options.test else "validation_baselines": baselines}
    intervals = fit_intervals(job, step.windows)
    if step.fabric.is_global_zero:
        files.write_tensors(run.folder / files.INTERVALS, intervals.state_dict())
        files.write_json(run.folder / files.METRICS, metrics)
        (run.folder / files.CHECKPOINT).unlink()
    step.fabric.barrier()
    if say:
        say(f"\n{part} scores, with the weights of epoch {metrics['best_epoch']}")
        say(score_table({options.model: scores, **baselines}))
        say(printable(metrics["verdict"]))
    return replace(run, intervals=intervals)
