"""The cases of the CPU grid: a covering of ops, scores, dtypes and shapes, small enough to run in one sitting."""

import fnmatch
from collections.abc import Sequence

from bench.jobs import Job, ModelCase, drop_in, kronecker, masked, over_time, scores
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
        masked(883, 4, "k10", bias=True),
        over_time(170, 16, causal=True, dropout=0.1),
        masked(4800, 1, "k8", steps=1, width=16, graphs=16),  # of 100 to 500 nodes
    ],
    "additions": [
        masked(170, 16, "k10", bias=True),
        masked(170, 8, None, present=True),
        over_time(170, 16, bias=True),
        over_time(170, 16, causal=True, dropout=0.1, dtype=BF16),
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
        masked(1531, 2, "k10", steps=6, heads=6, width=20, bias=True),
        masked(5077, 1, "k10", steps=1, heads=8, width=32, bias=True),
        over_time(523, 5, heads=4, width=28, causal=True, dropout=0.2),
        masked(4411, 1, "k12", steps=1, heads=8, width=24, graphs=16),
    ],
}
IN_README = [
    kronecker(883, 8),
    masked(883, 4, "k10"),
    masked(883, 4, "k10", bias=True),
    over_time(170, 16, causal=True, dropout=0.1),
]
DROP_INS = [
    case
    for op in ("sdpa", "multihead")
    for case in (
        drop_in(op, 4, 1, 1, 8, backward=False),
        drop_in(op, 4, 1, 1, 8),
        drop_in(op, 16, 2, 4, 16, mask="k4"),
        drop_in(op, 33, 3, 4, 32),
        drop_in(op, 12, 1360, 4, 32, dropout=0.1),
        drop_in(op, 64, 8, 4, 32, causal=True),
        drop_in(op, 207, 24, 4, 16, backward=False),
        drop_in(op, 307, 12, 4, 24, present=True),
        drop_in(op, 325, 12, 4, 32, mask="50pct", dtype=BF16),
        drop_in(op, 883, 6, 4, 32, mask="k10"),
        drop_in(op, 1531, 1, 4, 128, dtype=BF16, backward=False),
        drop_in(op, 2048, 1, 4, 64, causal=True),
    )
] + [drop_in("multihead", 170, 12, 4, 32, weights=True)]
MODELS = [  # IEEAFormer's masks are as dense as six hops on PEMS08 and PEMS07
    ModelCase("weaver", "train", 207, 16, compiled=True),
    ModelCase("weaver", "train", 2352, 2),
    ModelCase("weaver", "train", 2352, 2, mask="dense"),
    ModelCase("weaver", "predict", 207, 8),
    ModelCase("weaver", "predict", 2352, 1),
    ModelCase("ieeaformer", "train", 170, 4, mask="42pct"),
    ModelCase("ieeaformer", "train", 883, 1, mask="k13"),
]

GRID: list[Job] = [
    *(Job("op", case, group) for group, cases in OPS.items() for case in cases),
    Job("op", kronecker(325, 1), "kronecker", without=()),
    *(Job("drop_in", case, "drop-ins") for case in DROP_INS),
    *(Job("model", case, "models") for case in MODELS),
]


def select(patterns: Sequence[str], jobs: Sequence[Job] = GRID) -> list[Job]:
    """The jobs whose group or name matches a shell pattern; all of them if there is none."""

    def matches(job: Job, pattern: str) -> bool:
        return job.group == pattern or fnmatch.fnmatchcase(job.case.name, pattern)

    for pattern in patterns:
        if not any(matches(job, pattern) for job in jobs):
            raise SystemExit(f"no group or case matches {pattern!r}; `python -m bench list` shows them")
    return [job for job in jobs if not patterns or any(matches(job, pattern) for pattern in patterns)]
