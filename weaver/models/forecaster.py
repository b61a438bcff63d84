"""What every model has: a task, a configuration, and one interface."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from weaver.checked import Checked, Count
from weaver.errors import InputError
from weaver.formats import FORMAT
from weaver.models.calendar import CalendarEmbeddings, calendar_indices
from weaver.models.profile import WeeklyProfile
from weaver.models.recipe import Recipe
from weaver.models.scales import SensorScales
from weaver_kernels import SpatialMask

if TYPE_CHECKING:
    from weaver.data import Series
    from weaver.graphs import Graph

GraphKind = Literal["auto", "none", "correlation", "road"]


def check_heads(name: str, heads: int, width: int) -> None:
    if width % heads:
        raise InputError(f"{name} ({heads}) must divide the width ({width})")


@dataclass(frozen=True)
class Task(Checked):
    num_nodes: Count
    history: Count = 12
    horizon: Count = 12
    steps_per_day: Count | None = None  # None: the data has no calendar
    holidays: bool = False  # whether its profile knows holidays


@dataclass(frozen=True)
class ModelConfig(Checked):
    """Stored models depend on every field's meaning and default. `weaver.formats` keeps those that have changed."""

    name: ClassVar[str]
    graph: GraphKind = field(default="auto", kw_only=True)  # what attention across nodes is restricted to
    bounded: bool = field(default=True, kw_only=True)  # with `SensorScales`, and gates between -1 and 1

    @property
    def needs_road(self) -> bool:
        return self.graph == "road"


class Description(NamedTuple):
    task: Task
    config: ModelConfig

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "name": self.config.name, "task": asdict(self.task), "config": asdict(self.config)}


class Span(NamedTuple):
    """What a fresh model may learn from. It will read (x - mean) / std."""

    series: "Series"  # in real units, just the rows that training windows cover
    graph: "Graph | None"
    mean: float
    std: float


class Window(NamedTuple):
    """The arguments of a call, checked, and with the readings in the network's own units."""

    readings: Tensor
    observed: Tensor
    time_of_day: Tensor | None
    weekday: Tensor | None
    first_row: Tensor | None


class Forecaster(nn.Module):
    """`model(readings, observed, time_of_day, weekday, first_row)` gives the scaled forecast, float32 (B, Q, N).

    - readings: scaled, (B, P, N). Those that are not observed are ignored, and may be NaN.
    - observed: bool (B, P, N); by default, every reading that is not NaN.
    - time_of_day, weekday: int64 (B, P + Q), for the input and the target steps. Monday is 0, and a holiday 7.
      None without a calendar.
    - first_row: int64 (B,), where each window starts in the training span. Only training with a profile reads it.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[ModelConfig]]
    recipe: ClassVar[Recipe]
    positions_per_batch: ClassVar[int]  # the most (step, sensor) pairs in a default batch: a few GB of activations
    least_steps: ClassVar[int]  # a short series gets more epochs by default, until it makes this many steps
    hidden_layers: ClassVar[
        tuple[str, ...]
    ]  # patterns of the submodules that lie between the embeddings and the readout
    sensor_axes: ClassVar[dict[str, int]]  # the parameters that have an axis of sensors, and which it is
    config: ModelConfig
    calendar: CalendarEmbeddings | None
    profile: WeeklyProfile | None

    def __init__(self, task: Task, config: ModelConfig) -> None:
        super().__init__()
        self.task, self.config, self.calendar, self.profile = task, config, None, None
        self.scales = SensorScales(task.num_nodes) if config.bounded else None

    def forward(
        self,
        readings: Tensor,
        observed: Tensor | None = None,
        time_of_day: Tensor | None = None,
        weekday: Tensor | None = None,
        first_row: Tensor | None = None,
    ) -> Tensor:
        window = self._window(readings, observed, time_of_day, weekday, first_row)
        forecast = self._forecast(window)
        if self.scales is None:
            return forecast
        forecast = self.scales.from_own(forecast)
        return forecast if self.training else self.scales.bounded(forecast, readings, window.observed)

    def _forecast(self, window: Window) -> Tensor:
        """(B, Q, N), in the units of the window's readings."""
        raise NotImplementedError

    @classmethod
    def build(cls, task: Task, config: Any, span: Span) -> Self:
        """A fresh model, with any masks. Needs the `train` extra."""
        return cls(task, config)

    @classmethod
    def blank(cls, task: Task, config: Any, mask: SpatialMask) -> Self:
        """A model to load a state dict into. `mask` stands in for each mask until the saved one replaces it."""
        return cls(task, config)

    @classmethod
    def default_epochs(cls, config: Any, windows: int, batch_size: int, positions: int) -> int:
        """For so many training windows, each of `positions` (step, sensor) pairs."""
        enough = math.ceil(cls.least_steps / (windows // batch_size))
        return min(max(cls.recipe.epochs, enough), 10 * cls.recipe.epochs)

    @classmethod
    def default_weight_decay(cls, steps_per_epoch: int) -> float:
        return cls.recipe.weight_decay

    def fit_statistics(self, span: Span) -> None:
        """Fills the scales, the profile and the record of which calendar embeddings training will reach."""
        if self.scales is not None:
            self.scales.fit(span.series.values, span.mean, span.std)
        calendar, step = span.series.calendar(), span.series.step
        if calendar is None or step is None:
            return
        time_of_day, weekday = calendar_indices(calendar)
        if self.calendar is not None:  # the last rows are only ever targets
            self.calendar.set_seen(time_of_day[: -self.task.horizon], weekday[: -self.task.horizon])
        if self.profile is not None:
            readings = torch.tensor(span.series.values).sub_(span.mean).div_(span.std)
            if self.scales is not None:
                readings.sub_(self.scales.center).div_(self.scales.spread)
            self.profile.fit(readings, time_of_day, weekday, rows_per_day=timedelta(days=1) / step)

    def describe(self) -> dict[str, Any]:
        """What `restore_model` needs beside the state dict, ready for JSON."""
        return Description(self.task, self.config).to_dict()

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if any(fnmatchcase(name, f"{layer}.*") for layer in self.hidden_layers) and parameter.ndim > 1
        ]

    @torch.no_grad()
    def inherit(self, old: "Forecaster", columns: Sequence[int | None]) -> None:
        """Takes what a model of the same configuration has learned, and keeps its own statistics and masks.

        `columns` has each sensor's index in `old`, or None for a new sensor, which starts as the mean of the old ones.
        """
        index = torch.tensor([old.task.num_nodes if column is None else column for column in columns])
        learned, parameters = old.state_dict(), dict(self.named_parameters())
        for name, tensor in self.state_dict().items():
            if name in self.sensor_axes:
                axis, known = self.sensor_axes[name], learned[name].cpu()
                tensor.copy_(torch.cat([known, known.mean(axis, keepdim=True)], axis).index_select(axis, index))
            elif name in parameters or name.endswith(("running_mean", "running_var")):
                tensor.copy_(learned[name])

    @contextmanager
    def holding_out(self) -> Iterator[None]:
        """Leaves the model in eval mode. Inside, it forecasts training windows without their own readings' profile."""
        self.eval()
        if self.profile is not None:
            self.profile.train()
        try:
            yield
        finally:
            self.eval()

    def _window(
        self,
        readings: Tensor,
        observed: Tensor | None,
        time_of_day: Tensor | None,
        weekday: Tensor | None,
        first_row: Tensor | None,
    ) -> Window:
        task = self.task
        if readings.shape[1:] != (task.history, task.num_nodes):
            raise ValueError(f"readings must be (batch, {task.history}, {task.num_nodes}), not {tuple(readings.shape)}")
        if task.steps_per_day is not None:
            shape = (readings.shape[0], task.history + task.horizon)
            for name, index in (("time_of_day", time_of_day), ("weekday", weekday)):
                if index is None or index.shape != shape or index.dtype != torch.int64:
                    raise ValueError(f"{name} must be int64 {shape}: one index for each input and each target step")
        if observed is None:
            observed = ~readings.isnan()
        elif observed.shape != readings.shape or observed.dtype != torch.bool:
            raise ValueError(f"observed must be bool {tuple(readings.shape)}")
        own = readings if self.scales is None else self.scales.to_own(readings)
        return Window(own, observed, time_of_day, weekday, first_row)
