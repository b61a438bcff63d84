"""A fresh model, with the masks and statistics that it takes from the training span. Needs the `train` extra."""

from dataclasses import replace

import torch

from weaver import graphs
from weaver.data import Series
from weaver.errors import InputError
from weaver.models.config import IEEAFormerConfig, ModelConfig, Task, WeaverConfig
from weaver.models.forecaster import Forecaster
from weaver.models.ieeaformer import IEEAFormer
from weaver.models.weaver import Weaver


def build_model(
    config: ModelConfig,
    span: Series,
    *,
    mean: float,
    std: float,
    history: int = 12,
    horizon: int = 12,
    graph: "graphs.Graph | None" = None,
) -> Forecaster:
    """`span` holds, in real units, just the rows that training windows cover. The model reads (x - mean) / std."""
    calendar = span.calendar()
    task = Task(len(span.sensors), history, horizon, None if calendar is None else int(calendar.slots_per_day))
    model: Weaver | IEEAFormer
    if isinstance(config, WeaverConfig):
        model = _build_weaver(task, config, span, graph)
    else:
        model = _build_ieeaformer(task, config, span, graph)
    if calendar is not None:
        time_of_day, weekday = torch.from_numpy(calendar.slot), torch.from_numpy(calendar.weekday)
        if model.calendar is not None:
            model.calendar.set_seen(time_of_day[:-horizon], weekday[:-horizon])  # the last rows are only ever targets
        if isinstance(model, Weaver) and model.profile is not None:
            model.profile.fit(torch.tensor(span.values).sub_(mean).div_(std), time_of_day, weekday)
    return model


def _build_weaver(task: Task, config: WeaverConfig, span: Series, graph: "graphs.Graph | None") -> Weaver:
    if config.graph == "auto":
        config = replace(config, graph="correlation")
    if not config.needs_mask:
        return Weaver(task, config)
    if config.graph == "correlation":
        return Weaver(task, config, mask=graphs.correlation_mask(span, config.neighbors))
    if graph is None:
        raise InputError("restricting Weaver to the road graph needs that graph: give --graph FILE")
    return Weaver(task, config, mask=graphs.short_range_mask(graph, config.hops))


def _build_ieeaformer(task: Task, config: IEEAFormerConfig, span: Series, graph: "graphs.Graph | None") -> IEEAFormer:
    if graph is None:
        if config.use_masks:
            raise InputError("IEEAFormer needs the road graph: give --graph FILE, or turn use_masks off")
        return IEEAFormer(task, config)
    return IEEAFormer(
        task,
        config,
        short_range=graphs.short_range_mask(graph, config.hops) if config.use_masks else None,
        long_range=graphs.dtw_mask(span, config.similar_nodes) if config.use_masks else None,
        eigenvectors=torch.from_numpy(graphs.laplacian_eigenvectors(graph, config.eigenvectors)),
    )
