"""A model's training step or forecast, as the commands take it, against the same model without the kernels."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from bench.jobs import Job, ModelCase
from weaver.benchmarks import formulations as plain
from weaver.benchmarks.case import Effort
from weaver.benchmarks.contest import Contest
from weaver.benchmarks.masks import synthetic_mask
from weaver.benchmarks.peers import GATHER_UP_TO
from weaver.benchmarks.problem import Run
from weaver.benchmarks.result import OURS, PEER, Result
from weaver.data import Series, simulate_traffic
from weaver.machine import has_bfloat16
from weaver.models import IEEAFormer, IEEAFormerConfig
from weaver.nn import KroneckerAttention
from weaver.training import job as training
from weaver.training.processes import launch
from weaver.training.scoring import forecaster
from weaver.training.settings import Settings
from weaver.training.step import TrainingStep
from weaver_kernels import SpatialMask

DAYS = 14
WEIGHT_NOISE = 0.02  # some weights start at zero, which would hide attention from the comparison of forecasts


def measure(job: Job[ModelCase], device: str, effort: Effort) -> Result:
    case, place = job.case, torch.device(device)
    dtype, compiled = "bfloat16" if has_bfloat16(place) else "float32", case.compiled and effort.compile
    series, _ = simulate_traffic(case.nodes, DAYS)
    contest = Contest(job.case.name, place, getattr(torch, dtype), effort)
    prepared = _prepared(case, series, place, {"precision": dtype, "compile": compiled})

    def enter(name: str, side: str, operators: dict[str, Callable[..., Tensor]]) -> None:
        run, forecast = _calls(case, dataclasses.replace(prepared, model=copy.deepcopy(prepared.model)), place)
        contest.enter(name, side, _with_operators(operators, run), results=_with_operators(operators, forecast)())

    enter("weaver", OURS, {})
    for form in ["dense"] + ["sparse"] * (case.mask != "dense") + ["SDPA"] * (case.model == "ieeaformer"):
        enter(form, PEER, _stand_ins(form, prepared.model.to(place)))
    contest.result.note = f"{dtype}, {'compiled' if compiled else 'eager'}"
    return contest.decide(graphs=False)


def _prepared(case: ModelCase, series: Series, device: torch.device, settings: dict[str, Any]) -> training.Job:
    graph: dict[str, Any] = (
        {"graph": "none" if case.mask else "auto"} if case.model == "weaver" else {"use_masks": False}
    )
    settings = settings | graph | {"model": case.model, "batch_size": case.batch}
    job = training.prepare(series, Settings.from_dict(settings), device)
    if case.model == "ieeaformer":  # with synthetic masks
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


def _with_operators(operators: dict[str, Callable[..., Tensor]], run: Run) -> Run:
    """During the run, every layer calls these in place of Weaver's operators of the same names."""
    for name, module in list(sys.modules.items()):
        used = operators.keys() & vars(module).keys() if name.startswith(("weaver.nn.", "weaver.models.")) else ()
        if used:
            run = mock.patch.dict(vars(module), {operator: operators[operator] for operator in used})(run)
    return run


def _stand_ins(form: str, model: nn.Module) -> dict[str, Callable[..., Tensor]]:
    """`form` is "dense", "SDPA" or "sparse". What a mask needs is built here, once, and found by its edge count."""
    dense = plain.sdpa_attention if form == "SDPA" else plain.dense_attention
    score = next((layer.score for layer in model.modules() if isinstance(layer, KroneckerAttention)), "softmax")
    softmaxes, spatials = {0: dense(None)}, {0: plain.dense_spatial(score, None)}
    for mask in filter(None, (getattr(layer, "mask", None) for layer in model.modules())):
        graph, edges = plain.Graph(mask.to_edge_index(), mask.num_nodes), mask.num_edges
        if form == "sparse" and edges <= GATHER_UP_TO * graph.nodes**2:
            softmaxes[edges] = plain.gather_attention("softmax", graph)
            spatials[edges] = plain.bag_spatial(score, graph)
        else:
            softmaxes[edges], spatials[edges] = dense(mask.to_dense()), plain.dense_spatial(score, mask.to_dense())

    def masked(
        q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None, scale: float | None = None, **_: Any
    ) -> Tensor:
        attention = softmaxes[mask.num_edges if mask else 0]
        q = q if scale is None else q * (scale * q.shape[-1] ** 0.5)
        return attention(q, k, v) if q.dim() == 5 else attention(q[None], k[None], v[None]).squeeze(0)

    def kronecker(*tensors: Tensor, scale: float, mask: SpatialMask | None, **_: Any) -> Tensor:
        return plain.kronecker(spatials[mask.num_edges if mask else 0], score, scale)(*tensors)

    return {"masked_attention": masked, "kronecker_attention": kronecker}
