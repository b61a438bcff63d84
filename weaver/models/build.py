"""Any model by its name: fresh from a training span, or restored from its description and state dict."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from weaver.errors import InputError
from weaver.formats import migrate
from weaver.models import ieeaformer, weaver
from weaver.models.forecaster import Description, Forecaster, ModelConfig, Span, Task
from weaver.nn._masked import NODES_KEY, MaskedLayer
from weaver_kernels import SpatialMask

if TYPE_CHECKING:
    from weaver.data import Series
    from weaver.graphs import Graph

MODELS: dict[str, type[Forecaster]] = {"weaver": weaver.Weaver, "ieeaformer": ieeaformer.IEEAFormer}
MISFIT = "the weights do not fit the model's description"


def model_named(name: object) -> type[Forecaster]:
    if str(name) not in MODELS:
        raise InputError(f"there is no model {name!r}; choose {' or '.join(MODELS)}")
    return MODELS[str(name)]


def build_model(
    config: ModelConfig,
    span: "Series",
    *,
    mean: float,
    std: float,
    history: int = 12,
    horizon: int = 12,
    graph: "Graph | None" = None,
) -> Forecaster:
    """`span` holds, in real units, just the rows that training windows cover. The model reads (x - mean) / std."""
    if config.needs_road and graph is None:
        raise InputError(f"the model {config.name} needs a road graph with these settings: give --graph FILE")
    calendar = span.calendar()
    task = Task(len(span.sensors), history, horizon)
    if calendar is not None:
        task = replace(task, steps_per_day=int(calendar.slots_per_day), holidays=span.holidays is not None)
    training = Span(span, graph, mean, std)
    model = MODELS[config.name].build(task, config, training)
    model.fit_statistics(training)
    return model


def read_description(stored: Mapping[str, Any]) -> Description:
    """What `Forecaster.describe` gave, in any format. Formats 1 and 2 had no number, but name all their settings."""
    try:
        settings = migrate(stored["config"], stored.get("format", 1), stored["name"])
        return Description(Task.from_dict(stored["task"]), model_named(stored["name"]).config_type.from_dict(settings))
    except (KeyError, TypeError) as error:
        raise InputError(f"the model's description is incomplete: {error}") from error


def restore_model(description: Mapping[str, Any] | Description, state_dict: Mapping[str, Tensor]) -> Forecaster:
    """The model that gave `describe()` and `state_dict()`, in eval mode on the CPU."""
    task, config = description if isinstance(description, Description) else read_description(description)
    for key, value in state_dict.items():
        if key.endswith(NODES_KEY) and value.tolist() != task.num_nodes:
            raise InputError(f"{MISFIT}: {key} is not {task.num_nodes}")
    awaited = SpatialMask.from_edge_index(torch.zeros(2, 0, dtype=torch.int64), 0)
    try:
        with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, so they use up no randomness
            model = MODELS[config.name].blank(task, config, awaited)
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        raise InputError(f"{MISFIT}: {cause[:300]}") from error
    for name, layer in model.named_modules():
        if isinstance(layer, MaskedLayer) and layer.mask is awaited:
            raise InputError(f"{MISFIT}: {name} has no mask")
    return model.eval()
