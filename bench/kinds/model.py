"""A model's training step or forecast, as the commands take it, against the same model without the kernels."""

import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.jobs import Job, ModelCase, Options, Row
from bench.kinds.layer import operators_replaced
from bench.runner import Skipped
from weaver.benchmarks import formulations, machine, timing
from weaver.benchmarks.contest import OURS, PEER, Contest
from weaver.benchmarks.masks import synthetic_mask
from weaver.benchmarks.problem import Run
from weaver.machine import has_bfloat16, keep_allocator_warm
from weaver.models import IEEAFormer, IEEAFormerConfig
from weaver_kernels import SpatialMask, use_backend

PLAIN = "plain"  # the side of the eager float32 model
SPARSE = "sparse"  # and that of Weaver on PyTorch's best sparse form
DAYS = 14
WEIGHT_NOISE = 0.02  # some weights start at zero, which would hide attention from the comparison of forecasts


def measure(job: Job, options: Options) -> Row:
    for module in ("lightning", "pandas", "scipy"):
        if importlib.util.find_spec(module) is None:
            raise Skipped(f"{module} is not installed")
    from weaver.data import simulate_traffic

    keep_allocator_warm()
    torch.compiler.reset()
    case: ModelCase = job.case
    device = torch.device(options.device)
    dtype = case.dtype or ("bfloat16" if has_bfloat16(device) else "float32")
    compiled = case.compiled and options.compile
    series, _ = simulate_traffic(case.nodes, DAYS)
    contest = Contest(device, getattr(torch, dtype))

    def enter(name: str, side: str, context: Callable[[], Any], **settings: Any) -> None:
        run, forecast = _calls(case, series, device, {"precision": dtype, "compile": compiled} | settings)
        contest.enter(name, side, context()(run), context()(forecast)())

    on_torch = functools.partial(use_backend, "torch")
    enter("weaver", OURS, functools.partial(use_backend, "auto"))
    if case.model == "weaver":
        enter("torch backend", PEER, on_torch)
        if case.mask is None:  # the `torch` backend scores every pair, which nobody would for a sparse graph
            enter("embedding bag", SPARSE, _on_embedding_bag(case, series, device))
    else:
        enter("SDPA", PEER, functools.partial(operators_replaced, _sdpa))
        enter("dense softmax", PEER, functools.partial(operators_replaced, _dense_softmax))
    if case.against_plain:
        enter("eager float32", PLAIN, on_torch, precision="float32", compile=False)
    if options.warm:
        return {}
    row = contest.decide(options.seconds, graphs=False)
    row["outside_attention"] = _share_outside_attention(contest.runs["weaver"], device)
    return row | {"dtype": dtype, "compiled": compiled, "machine": machine.describe(device)}


def _calls(case: ModelCase, series: Any, device: torch.device, settings: dict[str, Any]) -> tuple[Run, Run]:
    """The call to time, and a forecast of one window to compare, on a model that is the same for every contender."""
    from weaver.training.processes import launch
    from weaver.training.scoring import forecaster
    from weaver.training.step import TrainingStep

    job = _job(case, series, device, settings)
    step = TrainingStep(job, launch(device))
    starts = job.batches(0)[0].to(device)
    predict = forecaster(job.model, job.scaler, bfloat16=settings["precision"] == "bfloat16")

    def first_forecast() -> Sequence[Tensor]:
        job.model.eval()
        scaled = job.scaler.scale(predict(step.windows.cut(starts[:1])))
        job.model.train(case.task == "train")
        return (scaled,)

    def run() -> Sequence[Tensor]:
        return (step(starts) if case.task == "train" else predict(step.windows.cut(starts)),)

    return run, first_forecast


def _job(case: ModelCase, series: Any, device: torch.device, settings: dict[str, Any]) -> Any:
    from weaver.training.job import prepare
    from weaver.training.settings import Settings

    settings = settings | {"model": case.model, "batch_size": case.batch}
    if case.model == "weaver":
        job = prepare(series, Settings.from_dict(settings | {"graph": "none" if case.mask else "auto"}), device)
    else:
        job = prepare(series, Settings.from_dict(settings | {"use_masks": False}), device)
        config = IEEAFormerConfig()
        near, similar = (synthetic_mask(str(name), case.nodes) for name in (case.mask, f"k{config.similar_nodes}"))
        job = dataclasses.replace(job, model=IEEAFormer(job.model.task, config, short_range=near, long_range=similar))
    with torch.no_grad():
        for parameter in job.model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=WEIGHT_NOISE)
    return job


def _on_embedding_bag(case: ModelCase, series: Any, device: torch.device) -> Callable[[], Any]:
    model = _job(case, series, device, {}).model.to(device)
    layer = model.attention
    scale = layer.output_scale(model.task.history, case.nodes)
    attention = formulations.kronecker(formulations.bag_spatial(layer.score, layer.mask), layer.score, scale)
    return functools.partial(operators_replaced, lambda *tensors, **_: attention(*tensors))


def _dense_softmax(q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None = None) -> Tensor:
    return formulations.dense_attention(None if mask is None else _dense(mask))(q, k, v)


def _sdpa(q: Tensor, k: Tensor, v: Tensor, mask: SpatialMask | None = None) -> Tensor:
    return formulations.sdpa_attention(None if mask is None else _dense(mask), 8 if q.is_cuda else 1)(q, k, v)


def _dense(mask: SpatialMask) -> Tensor:
    return mask.to_dense() if torch.compiler.is_compiling() else _dense_once(mask)


_dense_once = functools.lru_cache(maxsize=8)(SpatialMask.to_dense)


def _share_outside_attention(run: Run, device: torch.device) -> float:
    """From one profiled call: all but the registered operators, so a layer's projections count as outside."""
    seconds = []
    profile = timing.profiled(lambda: seconds.append(timing.seconds_per_call(run, device)), device)
    events = [event for event in profile.function_events if _is_ours(event) and not _inside_ours(event)]
    inside = sum(event.device_time_total if device.type == "cuda" else event.cpu_time_total for event in events)
    return 1 - inside / 1e6 / seconds[0]


def _is_ours(event: Any) -> bool:
    return event.name.startswith("weaver::")


def _inside_ours(event: Any) -> bool:
    """An operator is recorded again below its autograd wrapper."""
    parent = event.cpu_parent
    return parent is not None and (_is_ours(parent) or _inside_ours(parent))
