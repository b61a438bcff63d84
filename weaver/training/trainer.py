"""`train`: from a data file to a finished run folder."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from weaver.data import Series, read_series
from weaver.data.messages import printable
from weaver.data.report import overview
from weaver.errors import InputError
from weaver.machine import choose_device
from weaver.models.forecaster import Description
from weaver.training import folder as files
from weaver.training.job import Job, prepare
from weaver.training.matching import Data
from weaver.training.processes import is_first_process, launch, process_count
from weaver.training.record import Record, fingerprint
from weaver.training.report import score_table
from weaver.training.run import Run, load_run
from weaver.training.settings import Settings, read_config
from weaver_kernels import backend_for

Say = Callable[[str], None] | None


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
    given = ({} if config is None else read_config(Path(config))) | settings
    if data is not None:
        given["data"] = os.fspath(data) if isinstance(data, str | os.PathLike) else None
    default_folder = partial(files.default_folder, given.get("data"), given.get("model") or "weaver")
    folder = Path(out) if out is not None else default_folder(latest=resume or overwrite)

    resume = resume and ((folder / files.CONFIG).exists() or (data is None and not given.get("data")))
    chosen = _resumed_settings(folder, given) if resume else Settings.from_dict(given)
    if not resume and is_first_process():
        files.check_free(folder, overwrite=overwrite)
    hardware = choose_device(device)
    series = _read(data, chosen)
    if resume and fingerprint(series) != Record.load(folder).fingerprint:
        raise InputError(f"{series.name} is not the data that {folder} began with; start a new run for it")
    if resume and (folder / files.METRICS).exists():
        if say:
            say(f"{printable(folder)} has already finished")
        return load_run(folder, device=device)
    if say:
        say("\n".join(overview(series)))

    job = prepare(series, chosen, hardware, process_count())
    if out is None and not (resume or overwrite):
        folder = default_folder(latest=False)  # another run may have taken the name meanwhile
    run = Run(folder, _record(job), job.model, job.averages)
    with files.claimed(folder) if is_first_process() else nullcontext():
        if is_first_process():
            _begin(run, job, resume=resume, overwrite=overwrite)
        try:
            _train_and_score(job, run, hardware, say)
        except KeyboardInterrupt as interrupt:
            command = f"weaver train --resume --out {shlex.quote(str(folder))}"
            interrupt.add_note(f"To go on from the last whole epoch: {command}")
            raise
        except torch.OutOfMemoryError:
            batch_size = job.settings.recipe.batch_size
            raise InputError(f"the GPU ran out of memory: give a --batch-size below {batch_size}") from None
    if pictures and is_first_process():
        from weaver.plots import draw_run

        draw_run(run, series)
    if say:
        say(f"saved in {printable(folder)}")
    return run


def _resumed_settings(folder: Path, given: Mapping[str, Any]) -> Settings:
    """The run's own settings. Those given now must agree, but the data may have moved, or the compiler gone."""
    Record.load(folder)
    stored = Settings.from_dict(read_config(folder / files.CONFIG)).to_dict()
    settings = Settings.from_dict(stored | {name: value for name, value in given.items() if value is not None})
    for name, value in settings.to_dict().items():
        if name in given and name not in ("data", "compile") and value != stored.get(name):
            raise InputError(f"{folder} began with {name} = {stored.get(name)}, so it cannot resume with {value}")
    return settings


def _read(data: Data | None, settings: Settings) -> Series:
    source = settings.data if data is None else data
    if source is None:
        raise InputError("there is no data to train on: give a file, a folder or a preset such as pems08")
    return source if isinstance(source, Series) else read_series(source, settings.read)


def _record(job: Job) -> Record:
    series, split = job.series, job.split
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
    )


def _begin(run: Run, job: Job, *, resume: bool, overwrite: bool) -> None:
    """Writes what is known from the start. An old run goes only now, with the data read and the new model built."""
    if not resume:
        files.check_free(run.folder, overwrite=overwrite)
        files.clear(run.folder)
        run.record.save(run.folder)
    files.write_json(run.folder / files.CONFIG, job.settings.to_dict())
    if resume:  # only now, since an earlier format's config takes its number from the record
        run.record.save(run.folder)
    files.write_tensors(run.folder / files.AVERAGES, {"time_of_day": job.averages})


def _train_and_score(job: Job, run: Run, device: torch.device, say: Say) -> None:
    from weaver.training.loop import fit
    from weaver.training.step import TrainingStep

    options, recipe, split = job.settings.run, job.settings.recipe, job.split
    step = TrainingStep(job, launch(device))
    metrics: dict[str, Any] = {
        "model": options.model,
        "parameters": sum(parameter.numel() for parameter in job.model.parameters()),
        "backend": backend_for(step.fabric.device, getattr(torch, str(options.precision)), len(job.series.sensors)),
        "device": torch.cuda.get_device_name(step.fabric.device) if device.type == "cuda" else "cpu",
        "processes": step.fabric.world_size,
        "threads": torch.get_num_threads(),
        "precision": options.precision,
        "compiled": options.compile,
        "torch": torch.__version__,
        "windows": {"train": len(split.train), "validation": len(split.validation), "test": len(split.test)},
    }
    if say:
        for note in job.notes:
            say(printable(note))
        say("windows: " + ", ".join(f"{count:,} {part}" for part, count in metrics["windows"].items()))
        say(
            f"{options.model}: {metrics['parameters']:,} parameters, {recipe.epochs} epochs of {job.steps_per_epoch} "
            f"batches of {recipe.batch_size}, on {metrics['device']} in {options.precision}, "
            f"backend {metrics['backend']}" + (", compiled (the first step waits for that)" if options.compile else "")
        )
    progress = fit(job, step, run.folder, say)
    metrics |= {
        "epochs": len(progress.log),
        "best_epoch": progress.best["epoch"],
        "seconds": round(sum(row["seconds"] for row in progress.log), 2),
    }
    part = "test" if options.test else "validation"
    starts = torch.arange(split.test.start, split.test.stop) if options.test else job.validation_starts()
    scores = run.score_windows(step.windows, starts, shared=step.fabric.world_size > 1, progress=part if say else None)
    metrics["validation"] = {name: progress.best[f"validation_{name}"] for name in ("mae", "rmse", "mape")}
    metrics[part] = scores.pop("model")
    metrics["baselines" if options.test else "validation_baselines"] = scores
    if step.fabric.is_global_zero:
        files.write_json(run.folder / files.METRICS, metrics)
        (run.folder / files.CHECKPOINT).unlink()
    step.fabric.barrier()
    if say:
        say(f"\n{part} scores, with the weights of epoch {metrics['best_epoch']}")
        say(score_table({options.model: metrics[part], **scores}))
