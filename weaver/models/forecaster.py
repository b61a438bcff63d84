"""What every model has: a task, a configuration, and one interface."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from weaver.checked import Checked, Count
from weaver.errors import InputError
from weaver.formats import FORMAT
from weaver.models.calendar import CalendarEmbeddings
from weaver.models.recipe import Recipe
from weaver_kernels import SpatialMask

if TYPE_CHECKING:
    from weaver.data import Series
    from weaver.graphs import Graph

GraphKind = Literal["auto", "none", "correlation", "road"]
WIDEST_HEAD = 256  # of the attention kernels


def check_heads(name: str, heads: int, width: int) -> None:
    if width % heads or width // heads > WIDEST_HEAD:
        raise InputError(f"{name} ({heads}) must divide the width ({width}) into equal parts of at most {WIDEST_HEAD}")


@dataclass(frozen=True)
class Task(Checked):
    num_nodes: Count
    history: Count = 12
    horizon: Count = 12
    steps_per_day: Count | None = None  # None: the data has no calendar


@dataclass(frozen=True)
class ModelConfig(Checked):
    """Stored models depend on every field's meaning and default. `weaver.formats` keeps those that have changed."""

    name: ClassVar[str]
    graph: GraphKind = field(default="auto", kw_only=True)  # what attention across nodes is restricted to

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


class Forecaster(nn.Module):
    """`model(readings, observed, time_of_day, weekday, first_row)` gives the scaled forecast, float32 (B, Q, N).

    - readings: scaled, (B, P, N). Those that are not observed are ignored, and may be NaN.
    - observed: bool (B, P, N); by default, every reading that is not NaN.
    - time_of_day, weekday: int64 (B, P + Q), for the input and the target steps. Monday is 0. None without a calendar.
    - first_row: int64 (B,), where each window starts in the training span. Only training with a profile reads it.
    """

    name: ClassVar[str]
    config_type: ClassVar[type[ModelConfig]]
    recipe: ClassVar[Recipe]
    positions_per_batch: ClassVar[int]  # the most (step, sensor) pairs in a default batch: a few GB of activations
    least_steps: ClassVar[int]  # a short series gets more epochs by default, until it makes this many steps
    hidden_layers: ClassVar[tuple[str, ...]]  # the submodules that lie between the embeddings and the readout
    config: ModelConfig
    calendar: CalendarEmbeddings | None

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.calendar = task, None

    @classmethod
    def build(cls, task: Task, config: Any, span: Span) -> Self:
        """A fresh model, with its masks and statistics. Needs the `train` extra."""
        raise NotImplementedError

    @classmethod
    def blank(cls, task: Task, config: Any, mask: SpatialMask) -> Self:
        """A model to load a state dict into. `mask` stands in for each mask until the saved one replaces it."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What `restore_model` needs beside the state dict, ready for JSON."""
        return Description(self.task, self.config).to_dict()

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains."""
        return [
            parameter
            for name, parameter in self.named_parameters()
            if name.partition(".")[0] in self.hidden_layers and parameter.ndim > 1
        ]

    def _check_window(
        self, readings: Tensor, observed: Tensor | None, time_of_day: Tensor | None, weekday: Tensor | None
    ) -> Tensor:
        """Returns `observed`, or its default."""
        task = self.task
        if readings.shape[1:] != (task.history, task.num_nodes):
            raise ValueError(f"readings must be (batch, {task.history}, {task.num_nodes}), not {tuple(readings.shape)}")
        if task.steps_per_day is not None:
            shape = (readings.shape[0], task.history + task.horizon)
            for name, index in (("time_of_day", time_of_day), ("weekday", weekday)):
                if index is None or index.shape != shape or index.dtype != torch.int64:
                    raise ValueError(f"{name} must be int64 {shape}: one index for each input and each target step")
        if observed is None:
            return ~readings.isnan()
        if observed.shape != readings.shape or observed.dtype != torch.bool:
            raise ValueError(f"observed must be bool {tuple(readings.shape)}")
        return observed
