"""What there is to measure. Imports no torch, which only the worker process needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from weaver.benchmarks.case import DTYPES, Case

ROOT = Path(__file__).parents[1]
Row = dict[str, Any]


@dataclass(frozen=True)
class ModelCase:
    model: Literal["weaver", "ieeaformer"]
    task: Literal["train", "predict"]
    nodes: int
    batch: int
    dtype: str | None = None  # None: what `weaver train` takes on this machine
    compiled: bool = False
    mask: str | None = None  # IEEAFormer's short range; for Weaver, "dense" in place of its neighbour graph
    against_plain: bool = False  # also time the model in eager float32 PyTorch

    @property
    def name(self) -> str:
        parts = self.model, self.task, f"n{self.nodes}", self.mask, f"b{self.batch}", DTYPES.get(self.dtype or "")
        return "-".join(filter(None, parts))


@dataclass(frozen=True)
class Job:
    kind: Literal["op", "layer", "model", "footprint", "limit", "sweep"]  # its module in `bench.kinds`
    case: Any  # a ModelCase for a model, otherwise a Case
    group: str
    without: tuple[str, ...] = ("KeOps",)  # peers that take too long to compile for every case

    @property
    def name(self) -> str:
        return self.case.name if self.kind in ("op", "model") else f"{self.kind}-{self.case.name}"


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    seconds: float = 1.5  # of timing per case; more where three rounds take longer
    compile: bool = True
    warm: bool = False  # only fill the compiler's cache


def kronecker(nodes: int, batch: int, **rest: Any) -> Case:
    return Case("kronecker_attention", nodes, batch, **rest)


def scores(nodes: int, batch: int, **rest: Any) -> Case:
    return Case("tanimoto_scores", nodes, batch, **rest)


def masked(nodes: int, batch: int, mask: str | None, **rest: Any) -> Case:
    """With IEEAFormer's spatial heads, unless others are given."""
    return Case("masked_attention", nodes, batch, mask=mask, **{"heads": 4, "width": 38, **rest})


def over_time(nodes: int, batch: int, **rest: Any) -> Case:
    """With IEEAFormer's temporal heads, unless others are given."""
    return Case("attention_over_time", nodes, batch, **{"width": 19, **rest})


def data_folder() -> Path:
    """The folder of public traffic data that the tests use too."""
    return Path(os.environ.get("WEAVER_TEST_DATA", ROOT.parent / "shared" / "data"))
