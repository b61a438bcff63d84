"""Intervals around any model's forecast, whose width follows the situation.

A small network learns, on training windows, how far below and above the forecast the truth may lie. The validation
windows then give the factor that its widths need at each step and level: conformalised quantile regression (Romano,
Patterson and Candès, 2019). The forecaster is only called, so its forecast cannot change.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.errors import InputError
from weaver.models.calendar import CALENDAR_FEATURES, calendar_features
from weaver.training.scoring import forecaster
from weaver.training.windows import Batch, Windows

if TYPE_CHECKING:
    from weaver.training.job import Job

WIDTH, CODE_WIDTH = 96, 8
TAIL = 0.05  # the network learns this quantile of the error, and its mirror
MOST_STEPS, MOST_PASSES, ROWS_PER_STEP, LEARNING_RATE = 1000, 5, 512, 6e-3
# This many examples count beside the validation targets. Where those are few, one incident would set every width.
PRIOR_ROWS = 2000
MOST_CELLS = 10_000_000  # of the readings in the examples that it learns from, which are held in memory
EXAMPLE_WINDOWS = 3072
GAPPED_WINDOWS, SILENT_SENSORS = 0.15, 0.1  # of the examples, and of the sensors in those
FACTORS = torch.logspace(-3, 3, 1201)  # the calibration chooses among these, which are 1.2% apart


class Intervals(nn.Module):
    """`intervals(batch, forecast, level)` gives the lower and upper bounds, (B, Q, N) in real units like `forecast`."""

    shape: Tensor  # the arguments, so that the state dict is all that `restore` needs
    mean: Tensor  # (N,), of each sensor's readings
    deviation: Tensor  # (N,), likewise
    unit: Tensor  # (N,), each sensor's mean absolute error
    floor: Tensor  # no bound is below it
    counts: Tensor  # (Q, factors + 1): the validation targets by the least factor that covers them

    def __init__(self, sensors: int, history: int, horizon: int, steps_per_day: int) -> None:
        """`steps_per_day` is 0 for data without times."""
        super().__init__()
        self.history, self.steps_per_day = history, steps_per_day
        self.register_buffer("shape", torch.tensor([sensors, history, horizon, steps_per_day]))
        for name in ("mean", "deviation", "unit"):
            self.register_buffer(name, torch.ones(sensors))
        self.register_buffer("floor", torch.tensor(-math.inf))
        self.register_buffer("counts", torch.zeros(horizon, len(FACTORS) + 1, dtype=torch.int64))
        self.codes = nn.Embedding(sensors, CODE_WIDTH, _weight=torch.zeros(sensors, CODE_WIDTH))
        inputs = 3 * history + 2 * horizon + 1 + CALENDAR_FEATURES + CODE_WIDTH
        self.network = nn.Sequential(
            nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 2 * horizon)
        )

    @classmethod
    def restore(cls, state_dict: Mapping[str, Tensor]) -> Self:
        try:
            with torch.random.fork_rng(devices=[]):
                intervals = cls(*state_dict["shape"].tolist())
            intervals.load_state_dict(state_dict)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"the run's stored intervals are damaged: {str(error)[:200]}") from None
        return intervals

    @torch.no_grad()
    def forward(self, batch: Batch, forecast: Tensor, level: float) -> tuple[Tensor, Tensor]:
        if not 0 < level < 1:
            raise InputError(f"--interval is a share between 0 and 1, such as 0.9, not {level}")
        covered = self.counts.cumsum(1)
        total = covered[:, -1:]
        needed = (level * (total.double() + 1)).ceil().minimum(total)
        factor = FACTORS.to(forecast)[(covered < needed).sum(1).clamp(max=len(FACTORS) - 1)]
        below, above = self._reach(batch, forecast) * torch.where(total > 0, factor[:, None], 1)
        return (forecast - below).maximum(self.floor).nan_to_num(), (forecast + above).nan_to_num()

    def learn(self, examples: Batch, forecast: Tensor, sensors: Tensor, steps: int) -> None:
        """Trains the network. Column m of window b holds the sensor `sensors[b, m]`."""
        errors = examples.targets - forecast
        self.mean = _sensor_means(examples.targets, sensors, len(self.mean))
        self.deviation = _positive(
            _sensor_means((examples.targets - self.mean[sensors][:, None]).abs(), sensors, len(self.mean))
        )
        self.unit = _positive(_sensor_means(errors.abs(), sensors, len(self.mean)))
        features = self._features(examples, forecast, sensors).flatten(0, 1)
        errors = (errors.mT / self.unit[sensors][..., None]).flatten(0, 1)
        sensors, steps = sensors.flatten(), min(steps, math.ceil(MOST_PASSES * len(errors) / ROWS_PER_STEP))
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=0.1, fused=True)
        for step, rows in enumerate(torch.randint(len(errors), (steps, ROWS_PER_STEP)).to(errors.device)):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps)
            below, above = self._widths(features[rows], sensors[rows])
            observed, error = ~errors[rows].isnan(), errors[rows].nan_to_num()
            score = TAIL * (below + above) + (-error - below).relu() + (error - above).relu()
            (score * observed).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        rows = torch.randperm(len(errors))[:PRIOR_ROWS].to(errors.device)
        self._count(errors[rows], self._widths(features[rows], sensors[rows]).detach())

    @torch.no_grad()
    def calibrate(self, batch: Batch, forecast: Tensor) -> None:
        """Counts the targets of some validation windows."""
        self._count((batch.targets - forecast).mT.flatten(0, 1), self._reach(batch, forecast).mT.flatten(1, 2))

    def _count(self, errors: Tensor, widths: Tensor) -> None:
        """(rows, Q) and (2, rows, Q)"""
        factors = torch.maximum(-errors / widths[0], errors / widths[1]).T.contiguous()
        self.counts.scatter_add_(1, torch.bucketize(factors, FACTORS.to(factors)), (~factors.isnan()).long())

    def _reach(self, batch: Batch, forecast: Tensor) -> Tensor:
        """(2, B, Q, N): the widths below and above the forecast in real units, before calibration."""
        sensors = torch.arange(len(self.unit), device=forecast.device).expand(len(forecast), -1)
        return self._widths(self._features(batch, forecast, sensors), sensors).mT * self.unit

    def _widths(self, features: Tensor, sensors: Tensor) -> Tensor:
        """(..., features) -> (2, ..., Q), in each sensor's unit."""
        outputs = self.network(torch.cat([features, self.codes(sensors)], dim=-1))
        return (2 * F.softplus(outputs) + 0.01).unflatten(-1, (2, -1)).movedim(-2, 0)

    def _features(self, batch: Batch, forecast: Tensor, sensors: Tensor) -> Tensor:
        """(B, N, features): the readings, their gaps and jumps, the forecast's course and level, and the time."""
        inputs, forecast = batch.inputs.mT, forecast.mT
        mean, deviation, unit = (values[sensors][..., None] for values in (self.mean, self.deviation, self.unit))
        jumps = inputs.diff().abs() / unit
        sizes = [
            (inputs - forecast[..., :1]) / unit,
            jumps,
            jumps.nanmean(-1, keepdim=True),
            (forecast - forecast[..., :1]) / unit,
            (forecast - mean) / deviation,
            mean / deviation,
        ]
        when = inputs.new_zeros(len(inputs), CALENDAR_FEATURES)
        if batch.time_of_day is not None and batch.weekday is not None:
            first_target = batch.time_of_day[:, self.history], batch.weekday[:, self.history]
            when = calendar_features(*first_target, self.steps_per_day)
        compressed = torch.cat(sizes, dim=-1).nan_to_num(0).clamp(-100, 100).asinh()
        return torch.cat([compressed, inputs.isnan(), when[:, None].expand(-1, inputs.shape[1], -1)], dim=-1)


def fit_intervals(job: "Job", windows: Windows, validation: Tensor | None = None) -> Intervals:
    """The intervals of the job's trained model, calibrated on the `validation` starts; by default, the job's own."""
    task, recipe, device = job.model.task, job.settings.recipe, windows.values.device
    steps = min(MOST_STEPS, recipe.epochs * job.steps_per_epoch)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(job.settings.run.seed)
        intervals = Intervals(task.num_nodes, task.history, task.horizon, task.steps_per_day or 0).to(device)
        intervals.floor.fill_(0 if job.scaler.nonnegative else -math.inf)
        intervals.learn(*_examples(job, windows, min(EXAMPLE_WINDOWS, steps * recipe.batch_size)), steps)
    forecast = forecaster(job.model.eval(), job.scaler)
    for starts in (job.validation_starts() if validation is None else validation).to(device).split(recipe.batch_size):
        batch = windows.cut(starts)
        intervals.calibrate(batch, forecast(batch))
    return intervals


def _examples(job: "Job", windows: Windows, count: int) -> tuple[Batch, Tensor, Tensor]:
    """Training windows with gaps added, their forecasts, and the sensors (B, M) that were kept of each."""
    task, device = job.model.task, windows.values.device
    starts = job.train_starts[torch.randperm(len(job.train_starts))[:count]].to(device)
    kept = max(MOST_CELLS // (len(starts) * (task.history + task.horizon)), 1)
    forecast = forecaster(job.model, job.scaler, bfloat16=job.settings.run.precision == "bfloat16")
    parts = []
    with job.model.holding_out():
        for some_starts in starts.split(job.settings.recipe.batch_size):
            batch = _with_gaps(windows.cut(some_starts))
            sensors = torch.rand(len(some_starts), task.num_nodes).argsort()[:, :kept].to(device)
            tensors = batch.inputs, batch.targets, forecast(batch)
            parts.append([sensors, *(tensor.take_along_dim(sensors[:, None], dim=2) for tensor in tensors)])
    sensors, inputs, targets, forecasts = _joined(parts)
    return Batch(inputs, targets, *windows.calendar(starts), starts), forecasts, sensors


def _joined(parts: Iterable[list[Tensor]]) -> list[Tensor]:
    return [torch.cat(pieces) for pieces in zip(*parts, strict=True)]


def _with_gaps(batch: Batch) -> Batch:
    windows, _, sensors = batch.inputs.shape
    severity = 1 - torch.rand(windows, 1, 1) / GAPPED_WINDOWS  # positive for the chosen windows
    silent = (severity > 0) & (torch.rand(windows, 1, sensors) < SILENT_SENSORS)
    lost = silent | (torch.rand(batch.inputs.shape) < severity)
    return batch._replace(inputs=batch.inputs.masked_fill(lost.to(batch.inputs.device), torch.nan))


def _sensor_means(values: Tensor, sensors: Tensor, count: int) -> Tensor:
    """(B, Q, M) -> (count,): each sensor's mean of what is not NaN; for one without any, the median of the others'."""
    terms = torch.stack([values.nansum(1), (~values.isnan()).sum(1)], dim=-1).flatten(0, 1).double()
    sums, counts = terms.new_zeros(count, 2).index_put_((sensors.flatten(),), terms, accumulate=True).T
    means = (sums / counts).float()
    return torch.where(means.isnan(), means.nanmedian().nan_to_num(), means)


def _positive(sizes: Tensor) -> Tensor:
    """A sensor that never varied takes the smallest size that another has."""
    known = sizes[sizes > 0]
    return torch.where(sizes > 0, sizes, known.min() if len(known) else 1.0)
