"""One optimiser step, exactly as `weaver train` takes it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric import Fabric
from torch import Tensor, nn
from torch.nn import functional

from weaver.training.job import Job
from weaver.training.scoring import model_inputs
from weaver.training.windows import Windows


@contextmanager
def _repeatable() -> Iterator[None]:
    """Without this, compiled code sums an embedding's gradient with atomics, and no two runs end alike."""
    switches: Any = torch.utils.deterministic
    mode, fill = torch.get_deterministic_debug_mode(), switches.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(mode or "warn")
    switches.fill_uninitialized_memory = False  # it would cost a pass over every new tensor
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        switches.fill_uninitialized_memory = fill


class WindowLoss(nn.Module):
    """Cuts windows, runs the model and sums the masked loss in real units: one graph for the compiler."""

    def __init__(self, job: Job, windows: Windows) -> None:
        super().__init__()
        self.model, self.scaler, self.windows = job.model, job.scaler, windows
        self.in_bfloat16 = job.settings.run.precision == "bfloat16"
        self.loss = functional.huber_loss if job.settings.recipe.loss == "huber" else functional.l1_loss

    def forward(self, starts: Tensor) -> Tensor:
        batch = self.windows.cut(starts)
        with torch.autocast(starts.device.type, torch.bfloat16, enabled=self.in_bfloat16):
            scaled = self.model(*model_inputs(batch, self.scaler), starts)
        observed = ~batch.targets.isnan()
        errors = self.loss(self.scaler.unscale(scaled), torch.where(observed, batch.targets, 0), reduction="none")
        if self.model.scales is not None:
            errors = errors / self.model.scales.factor
        return (errors * observed).sum()  # a product, so that a NaN forecast shows even where its target is missing


class TrainingStep:
    """Call it with a row of `job.batches(epoch)`; it returns the mean loss, without waiting for the device.

    Several processes share out the batch, and their step equals that of one process on all of it.
    """

    def __init__(self, job: Job, fabric: Fabric) -> None:
        run, self.recipe = job.settings.run, job.settings.recipe
        self.model, self.fabric = job.model, fabric
        self.share = slice(fabric.global_rank, None, fabric.world_size)
        self.windows = Windows(job.series, run.history, run.horizon, fabric.device)
        self.targets_per_process = (job.target_counts / fabric.world_size).to(fabric.device)
        loss = WindowLoss(job, self.windows)
        if run.compile:
            loss.compile(fullgraph=True, dynamic=False)
        self.loss = fabric.setup_module(loss.train())
        self.parameters = list(job.model.parameters())
        self.optimizer = self.recipe.make_optimizer(job.model, bfloat16=run.precision == "bfloat16")
        self.scheduler = self.recipe.make_scheduler(self.optimizer, job.steps_per_epoch)

    def __call__(self, starts: Tensor) -> Tensor:
        with _repeatable():
            loss = self.loss(starts[self.share].contiguous()) / self.targets_per_process[starts].sum()
            self.fabric.backward(loss)
        if self.recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.scheduler.step()
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        """Weights and optimiser moments, as PART/NAME."""
        tensors = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            tensors |= {f"{moment}/{name}": value for moment, value in self.optimizer.state[parameter].items()}
        return tensors

    def load_state(self, parts: dict[str, dict[str, Tensor]], steps_taken: int) -> None:
        """Takes what `state` gave, as parts[PART][NAME]."""
        self.model.load_state_dict(parts.pop("model"))
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        in_order = [names[parameter] for group in self.optimizer.param_groups for parameter in group["params"]]
        moments = {
            index: {moment: values[name] for moment, values in parts.items() if name in values}
            for index, name in enumerate(in_order)
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.scheduler.last_epoch = steps_taken - 1
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped yet
            self.scheduler.step()
