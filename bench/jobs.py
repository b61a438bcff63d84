"""What there is to measure. Imports no torch, which only the worker process needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from weaver.benchmarks.case import Case

ROOT = Path(__file__).parents[1]
Row = dict[str, Any]  # a line of a results file


class Skipped(Exception):
    """A job needs something that this machine lacks."""


@dataclass(frozen=True)
class ModelCase:
    model: Literal["weaver", "ieeaformer"]
    task: Literal["train", "predict"]
    nodes: int
    batch: int
    compiled: bool = False
    mask: str | None = None  # IEEAFormer's short range; for Weaver, "dense" in place of its neighbour graph

    @property
    def name(self) -> str:
        return "-".join(filter(None, [self.model, self.task, f"n{self.nodes}", self.mask, f"b{self.batch}"]))


AnyCase = TypeVar("AnyCase", Case, ModelCase, covariant=True)


@dataclass(frozen=True)
class Job(Generic[AnyCase]):
    kind: Literal["op", "drop_in", "model"]  # its module in `bench.kinds`
    case: AnyCase
    group: str
    without: tuple[str, ...] = ("KeOps",)  # peers that take too long to compile for every case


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


def drop_in(op: Literal["sdpa", "multihead"], length: int, batch: int, heads: int, width: int, **rest: Any) -> Case:
    return Case(op, length, batch, 1, heads, width, **rest)


def data_folder() -> Path:
    """The folder of public traffic data that the tests use too."""
    return Path(os.environ.get("WEAVER_TEST_DATA", ROOT.parent / "shared" / "data"))
