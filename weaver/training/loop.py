"""Epochs of training, each followed by validation and a checkpoint."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from weaver.threads import threads_for
from weaver.training.checkpoint import Progress
from weaver.training.job import Job
from weaver.training.metrics import Scores, scores_from
from weaver.training.scoring import NonFiniteForecast, forecaster, tally
from weaver.training.step import TrainingStep

STEPS_PER_LOOK = 25  # reading the loss waits for the device, so it is read only this often


def fit(job: Job, step: TrainingStep, folder: Path, say: Callable[[str], None] | None) -> Progress:
    """Trains from the folder's checkpoint, if it has one, and leaves the model at its best validation epoch."""
    recipe, writes = job.settings.recipe, step.fabric.is_global_zero
    progress = Progress.restore(folder, step, job.steps_per_epoch)
    if progress.log and writes:
        progress.publish(folder)  # a kill may have come between the checkpoint and these files
        if say:
            say(f"resuming after epoch {len(progress.log)}")
    for epoch in range(len(progress.log) + 1, recipe.epochs + 1):
        if progress.log and len(progress.log) - progress.best["epoch"] >= recipe.patience:
            if say:
                say(f"stopping early: no better validation MAE in {recipe.patience} epochs")
            break
        began = time.perf_counter()
        loss = train_epoch(job, step, epoch, show=say is not None)
        validation = _validate(job, step, show=say is not None)
        row = {
            "epoch": epoch,
            "train_loss": loss,
            **{f"validation_{name}": validation[name] for name in ("mae", "rmse", "mape")},
            "learning_rate": step.scheduler.get_last_lr()[0],
            "seconds": round(time.perf_counter() - began, 2),
        }
        progress.add(row, job.model)
        if writes:
            progress.save(folder, step)
        if say:
            say(
                f"epoch {epoch:>{len(str(recipe.epochs))}}/{recipe.epochs}  loss {loss:.4g}  validation MAE "
                f"{validation['mae']:.4g}  {row['seconds']:.1f} s" + ("  (best)" if progress.best is row else "")
            )
    job.model.load_state_dict(progress.best_weights)
    job.model.eval()
    return progress


def train_epoch(job: Job, step: TrainingStep, epoch: int, *, show: bool) -> float:
    """Takes the steps of `epoch`, counted from 1, and gives their mean loss."""
    fabric = step.fabric
    # Seeding each epoch afresh is what lets a resumed run draw the same dropout as an unbroken one.
    torch.manual_seed(np.random.SeedSequence([job.settings.run.seed, epoch, fabric.global_rank]).generate_state(1)[0])
    job.model.train()
    total, mean = torch.zeros((), device=fabric.device), math.nan
    title = f"epoch {epoch}/{job.settings.recipe.epochs}"
    batches = job.batches(epoch).to(fabric.device)
    work = sum(parameter.numel() for parameter in step.parameters) * job.model.task.num_nodes * batches.shape[1]
    with threads_for(work), tqdm(batches, title, leave=False, disable=None if show else True) as bar:
        for count, starts in enumerate(bar, 1):
            total += step(starts)
            if count % STEPS_PER_LOOK == 0 or count == job.steps_per_epoch:
                mean = float(fabric.strategy.all_reduce(total.clone())) / count
                if not math.isfinite(mean):
                    raise NonFiniteForecast(
                        f"the forecast became NaN or infinite in epoch {epoch}; train with a lower --learning-rate"
                    )
                bar.set_postfix_str(f"loss {mean:.4g}", refresh=False)
    return mean


def _validate(job: Job, step: TrainingStep, *, show: bool) -> Scores:
    processes = step.fabric.world_size
    if processes > 1:  # each process has BatchNorm statistics of its own, and only the first one's are saved
        for tensor in job.model.state_dict().values():
            torch.distributed.broadcast(tensor, 0)
    forecast = forecaster(job.model.eval(), job.scaler, bfloat16=job.settings.run.precision == "bfloat16")
    sums = tally(
        {"model": forecast},
        step.windows,
        job.validation_starts(),
        job.settings.recipe.batch_size // processes,
        shared=processes > 1,
        progress="validation" if show else None,
    )
    return scores_from(sums["model"])
