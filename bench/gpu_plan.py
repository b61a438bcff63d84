"""What the GPU report runs, the most important first within each part."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from bench import commands
from bench.commands import Command
from bench.jobs import Job, ModelCase, kronecker, masked, over_time, scores

HALF = {"dtype": "bfloat16"}
BACKENDS = ("triton", "cuda")


class Part(NamedTuple):
    seconds: float  # its share of the whole; it may also use what earlier parts left, up to `most_seconds`
    most_seconds: float
    commands: list[Command]
    jobs: list[Job]


def plan() -> dict[str, Part]:
    workers = min(os.cpu_count() or 1, 12)
    headline = [
        kronecker(325, 32, **HALF),
        kronecker(1396, 16, **HALF),
        masked(883, 16, "k10", **HALF),
        masked(170, 16, "k10", **HALF),
        over_time(170, 16, **HALF),
        scores(883, 16, **HALF),
        masked(170, 16, "40pct", **HALF),
        kronecker(3834, 4, **HALF),
        kronecker(883, 16, mask="k16", **HALF),
        kronecker(207, 32),
    ]
    contract = [
        commands.pytest(f"contract, {name}", "tests/contract", "--backends", name, "--device", "cuda", workers=workers)
        for name in reversed(BACKENDS)  # cuda has nothing to compile, so it is soon done
    ]
    faults = [
        commands.pytest("GPU-only faults", "tests/gpu", workers=workers),
        commands.sanitizer("memcheck", "cuda"),
        commands.sanitizer("memcheck", "triton"),
        commands.sanitizer("racecheck", "cuda"),
    ]
    # FlexAttention takes long to compile, so it joins only here; these rows replace those of the first part.
    flex = [Job("op", case, "headline") for case in (headline[2], headline[6])]
    sweeps = [Job("sweep", case, "sweep") for case in (headline[1], headline[2], headline[6])]
    models = [
        ModelCase("weaver", "train", 207, 32, compiled=True, against_plain=True),
        ModelCase("ieeaformer", "train", 170, 16, mask="42pct"),
        ModelCase("ieeaformer", "train", 883, 16, mask="k13"),
        ModelCase("weaver", "train", 2352, 8, compiled=True),
    ]
    first = [Job("op", case, "headline", without=("KeOps", "FlexAttention")) for case in headline]
    return {
        "headline": Part(290, 290, [commands.build_cuda()], first),
        "contract": Part(280, 470, contract, []),
        "faults": Part(190, 470, faults, []),
        "sweep": Part(190, 470, [], flex + sweeps),
        "models": Part(230, 470, [], [Job("model", case, "models") for case in models]),
    }


def rehearsal() -> dict[str, Part]:
    """The same parts on the CPU: tiny shapes, the C++ kernels, Triton's interpreter and a few of the tests."""
    parts = plan()
    stand_ins = {
        "contract": [commands.pytest("contract, torch", "tests/contract", "--backends", "torch", "-k", "empty")],
        "faults": [parts["faults"].commands[0], Command("exercise, cpu", [commands.exercise("cpu", "cpu")])],
    }
    return {
        name: part._replace(commands=stand_ins.get(name, []), jobs=_first_of_each_name(map(_tiny, part.jobs)))
        for name, part in parts.items()
    }


def _first_of_each_name(jobs: Iterable[Job]) -> list[Job]:
    named: dict[str, Job] = {}
    for job in jobs:
        named.setdefault(job.name, job)
    return list(named.values())


def _tiny(job: Job) -> Job:
    if job.kind == "model":
        return replace(job, case=replace(job.case, nodes=14, batch=1, mask=job.case.mask and "k3"))
    dtype = "float32" if job.kind == "sweep" else job.case.dtype  # the interpreter cannot multiply bfloat16
    return replace(
        job, case=replace(job.case, nodes=18, batch=1, steps=1 if job.kind == "sweep" else 3, heads=1, dtype=dtype)
    )
