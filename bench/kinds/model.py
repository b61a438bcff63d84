"""A model's training step or forecast, as the commands take it, against the same model without the kernels."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from bench.jobs import Job, ModelCase
from weaver.benchmarks import formulations as plain
from weaver.benchmarks.case import Effort
from weaver.benchmarks.contest import Contest
from weaver.benchmarks.masks import synthetic_mask
from weaver.benchmarks.problem import Run
from weaver.benchmarks.result import OURS, PEER, Result
from weaver.data import Series, simulate_traffic
from weaver.machine import has_bfloat16
from weaver.models import IEEAFormer, IEEAFormerConfig
from weaver.nn import kronecker, spatial, temporal
from weaver.training import job as training
from weaver.training.processes import launch
from weaver.training.scoring import forecaster
from weaver.training.settings import Settings
from weaver.training.step import TrainingStep
from weaver_kernels import SpatialMask, use_backend

DAYS = 14
WEIGHT_NOISE = 0.02  # some weights start at zero, which would hide attention from the comparison of forecasts


def measure(job: Job[ModelCase], device: str, effort: Effort) -> Result:
    case, place = job.case, torch.device(device)
    dtype, compiled = "bfloat16" if has_bfloat16(place) else "float32", case.compiled and effort.compile
    series, _ = simulate_traffic(case.nodes, DAYS)
    contest = Contest(job.case.name, place, getattr(torch, dtype), effort)
    prepared = _prepared(case, series, place, {"precision": dtype, "compile": compiled})

    def enter(name: str, side: str, context: Callable[[], Any]) -> None:
        run, forecast = _calls(case, dataclasses.replace(prepared, model=copy.deepcopy(prepared.model)), place)
        contest.enter(name, side, context()(run), results=context()(forecast)())

    enter("weaver", OURS, functools.partial(use_backend, "auto"))
    for name, operator in _peers(case, prepared.model.to(place)).items():
        enter(name, PEER, functools.partial(_operators_replaced, operator))
    contest.result.note = f"{dtype}, {'compiled' if compiled else 'eager'}"
    return contest.decide(graphs=False)


def _prepared(case: ModelCase, series: Series, device: torch.device, settings: dict[str, Any]) -> training.Job:
    settings = settings | {"model": case.model, "batch_size": case.batch}
    if case.model == "weaver":
        job = training.prepare(
            series, Settings.from_dict(settings | {"graph": "none" if case.mask else "auto"}), device
        )
    else:
        job = training.prepare(series, Settings.from_dict(settings | {"use_masks": False}), device)
        config = IEEAFormerConfig()
        near, similar = (synthetic_mask(str(name), case.nodes) for name in (case.mask, f"k{config.similar_nodes}"))
        job = dataclasses.replace(job, model=IEEAFormer(job.model.task, config, short_range=near, long_range=similar))
    with torch.no_grad():
        for parameter in job.model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=WEIGHT_NOISE)
    return job


def _calls(case: ModelCase, job: training.Job, device: torch.device) -> tuple[Run, Run]:
    """The call to time, and a forecast of one window to compare."""
    step = TrainingStep(job, launch(device))
    starts = job.batches(0)[0].to(device)
    predict = forecaster(job.model, job.scaler, bfloat16=job.settings.run.precision == "bfloat16")

    def first_forecast() -> Sequence[Tensor]:
        job.model.eval()
        scaled = job.scaler.scale(predict(step.windows.cut(starts[:1])))
        job.model.train(case.task == "train")
        return (scaled,)

    return lambda: (step(starts) if case.task == "train" else predict(step.windows.cut(starts)),), first_forecast


def _peers(case: ModelCase, model: Any) -> dict[str, Callable[..., Tensor]]:
    """Stand-ins for the model's operator, with its signature."""
    if case.model == "ieeaformer":
        dense = functools.cache(lambda mask: mask and mask.to_dense())

        def softmax(form: Callable[..., Any]) -> Callable[..., Tensor]:
            return lambda q, k, v, mask=None, **_: form(dense(mask))(q, k, v)

        return {"SDPA": softmax(plain.sdpa_attention), "dense softmax": softmax(plain.dense_attention)}
    layer = model.attention
    mask: SpatialMask | None = layer.mask
    forms = {"dense": plain.dense_spatial(layer.score, mask and mask.to_dense())}
    if mask is not None:
        forms["embedding bag"] = plain.bag_spatial(layer.score, plain.Graph(mask.to_edge_index(), case.nodes))

    def around(form: plain.Spatial) -> Callable[..., Tensor]:
        return lambda *tensors, score, scale, **_: plain.kronecker(form, score, scale)(*tensors)

    return {name: around(form) for name, form in forms.items()}


@contextlib.contextmanager
def _operators_replaced(operator: Callable[..., Tensor]) -> Iterator[None]:
    """Every layer calls `operator` in place of its own."""
    with (
        mock.patch.object(kronecker, "kronecker_attention", operator),
        mock.patch.object(spatial, "masked_attention", operator),
        mock.patch.object(temporal, "masked_attention", operator),
    ):
        yield
