"""The cases of the CPU grid: a covering of ops, scores, dtypes and shapes, small enough to run in one sitting."""

import fnmatch
from collections.abc import Sequence

from bench.jobs import Job, ModelCase, kronecker, masked, over_time, scores
from bench.targets import SMALLEST
from weaver.benchmarks.case import Case

BF16, F16 = "bfloat16", "float16"

OPS = {
    "headline": [
        kronecker(207, 32),
        kronecker(883, 8),
        kronecker(3834, 1),
        kronecker(883, 8, dtype=BF16),
        scores(883, 4),
        masked(170, 16, "k10"),
        masked(883, 4, "k10"),
        masked(170, 16, "40pct"),
        over_time(170, 16),
    ],
    "kronecker": [
        kronecker(20, 1),
        kronecker(20, 32),
        kronecker(170, 32),
        kronecker(2352, 1),
        kronecker(8600, 1, heads=2),
        kronecker(207, 32, dtype=BF16),
        kronecker(3834, 1, dtype=BF16),
        kronecker(325, 8, dtype=F16),
        kronecker(307, 8, steps=24, width=8),
        kronecker(170, 4, steps=96),
        kronecker(325, 16, heads=3, width=43),
        kronecker(883, 2, heads=4, width=64),
        kronecker(883, 8, backward=False),
        kronecker(883, 4, score="softmax"),
        kronecker(207, 32, score="softmax", dtype=BF16),
        kronecker(883, 4, score="cosine"),
        kronecker(207, 32, score="dot", dtype=BF16),
        kronecker(883, 4, mask="k16"),
        kronecker(207, 32, heads=4, mask="k12", dtype=BF16),
        kronecker(207, 8, score="softmax", mask="k16"),
        kronecker(170, 16, score="cosine", mask="40pct"),
        kronecker(100_000, 1, heads=1, width=8, score="dot", mask="k16"),
        Case("kronecker_matmul", 325, 8),
        Case("kronecker_matmul", 883, 2, dtype=BF16),
    ],
    "scores": [
        scores(20, 1),
        scores(207, 32),
        scores(3834, 1, heads=2),
        scores(883, 4, dtype=BF16),
        scores(325, 8, width=64, dtype=F16),
    ],
    "masked": [
        masked(20, 1, "k10"),
        masked(3834, 1, "k10", heads=2),
        masked(100_000, 1, "k10", heads=1, steps=2),
        masked(170, 16, "k10", dtype=BF16),
        masked(883, 4, "k10", dtype=BF16),
        masked(170, 16, "40pct", dtype=BF16),
        masked(325, 1, "k16", steps=24, heads=8, width=8, dtype=F16),
        masked(170, 8, None),
        masked(883, 2, "k10", backward=False),
    ],
    "time": [
        over_time(20, 1),
        over_time(170, 16, dtype=BF16),
        over_time(358, 5, heads=4, width=32),
        over_time(883, 2, steps=24, width=8, dtype=F16),
        over_time(170, 1, steps=96, heads=4, width=64),
    ],
    "real": [
        masked(170, 16, "pems08"),
        masked(307, 8, "pems04"),
        masked(883, 4, "pems07"),
        masked(8600, 1, "largest", heads=2, width=16),
        kronecker(8600, 1, heads=2, mask="largest"),
    ],
    # Do not tune on these.
    "held-out": [
        kronecker(716, 5, heads=6, width=24),
        kronecker(1396, 2, heads=3, width=43, dtype=BF16),
        kronecker(358, 3, steps=24, heads=4, width=32, score="softmax"),
        kronecker(1396, 3, heads=4, mask="k8"),
        scores(1396, 1, heads=3, width=43),
        masked(716, 3, "k7", heads=6, width=24),
        masked(358, 3, "25pct", heads=2, width=64, dtype=BF16),
        over_time(716, 3, heads=6, width=24),
    ],
}
LAYERS = [  # each case's op names its layer
    kronecker(883, 4),
    kronecker(207, 32, heads=4, dtype=BF16),
    masked(883, 2, "k10"),
    over_time(170, 8),
]
MODELS = [  # IEEAFormer's masks are as dense as six hops on PEMS08 and PEMS07
    ModelCase("weaver", "train", 2352, 8, compiled=True),
    ModelCase("weaver", "train", 2352, 8, compiled=True, mask="dense"),
    ModelCase("weaver", "predict", 207, 8),
    ModelCase("weaver", "predict", 2352, 1),
    ModelCase("ieeaformer", "train", 170, 16, mask="42pct"),
    ModelCase("ieeaformer", "train", 883, 2, mask="k13"),
    ModelCase("ieeaformer", "predict", 170, 16, mask="42pct"),
    ModelCase("ieeaformer", "predict", 883, 1, mask="k13"),
]
LINEAR = [
    case
    for nodes in (10_000, 30_000, 100_000)
    for case in (kronecker(nodes, 1, heads=2, mask="k16"), masked(nodes, 1, "k16", heads=2, width=16))
]

GRID = [
    *(Job("op", case, "headline") for case in OPS["headline"]),
    Job("footprint", kronecker(40_000, 1, heads=1, width=8), "headline"),
    Job("model", ModelCase("weaver", "train", 207, 8, compiled=True, against_plain=True), "headline"),
    Job("op", kronecker(325, 1), "kronecker", without=()),
    *(Job("op", case, group) for group, cases in OPS.items() if group != "headline" for case in cases),
    *(Job("layer", case, "layers") for case in LAYERS),
    *(Job("model", case, "models") for case in MODELS),
    *(Job("footprint", case, "scaling") for case in LINEAR),
]


def _has_limits(case: Case) -> bool:
    """The kinds of case with the highest targets."""
    sparse = case.mask in ("pems07", "largest") or str(case.mask).startswith("k")
    kinds = {
        "kronecker_attention": case.score == "tanimoto" and case.mask is None and case.dtype != F16,
        "masked_attention": sparse,
        "attention_over_time": case.steps == 12,
    }
    return case.backward and case.nodes >= SMALLEST and kinds.get(case.op, False)


GRID += [Job("limit", job.case, "limits") for job in GRID if job.kind == "op" and _has_limits(job.case)]


def select(patterns: Sequence[str]) -> list[Job]:
    """The jobs whose group or name matches a shell pattern; all of them if there is none."""

    def matches(job: Job, pattern: str) -> bool:
        return job.group == pattern or fnmatch.fnmatchcase(job.name, pattern)

    for pattern in patterns:
        if not any(matches(job, pattern) for job in GRID):
            raise SystemExit(f"no group or case matches {pattern!r}; `python -m bench list` shows them")
    return [job for job in GRID if not patterns or any(matches(job, pattern) for pattern in patterns)]
