"""The cases of the GPU report, the most important first. Each group is one of its parts."""

from dataclasses import replace

from bench.jobs import Job, ModelCase, drop_in, kronecker, masked, over_time, scores

DTYPES = ("bfloat16", "float32")
OPS = [
    kronecker(325, 32),
    kronecker(883, 16),
    masked(883, 16, "k10"),
    over_time(170, 16),
    scores(883, 16),
    masked(170, 16, "40pct"),
    kronecker(883, 16, mask="k16"),
    masked(883, 16, "k10", bias=True),
    over_time(170, 16, causal=True, dropout=0.1),
    kronecker(325, 32, bias=True, present=True, causal=True),
]
MORE_OPS = [
    masked(1396, 8, "k10"),  # these two also against FlexAttention
    masked(325, 8, "40pct"),
    kronecker(3834, 4),
    kronecker(883, 16, score="softmax"),
    kronecker(883, 16, score="cosine"),
    masked(307, 16, None, present=True),
    masked(883, 4, "k10", weights=True),
    masked(4800, 1, "k8", steps=1, width=16, graphs=16),
]
DROP_INS = [drop_in("sdpa", 883, 48, 4, 32, mask="k10"), drop_in("multihead", 12, 2720, 4, 32, dropout=0.1)]
MODELS = [
    ModelCase("weaver", "train", 207, 32, compiled=True),
    ModelCase("ieeaformer", "train", 170, 16, mask="42pct"),
    ModelCase("ieeaformer", "train", 883, 16, mask="k13"),
    ModelCase("weaver", "train", 2352, 8, compiled=True),
]
SLOW_TO_COMPILE = ("KeOps", "FlexAttention")

GRID: list[Job] = [
    *(Job("op", replace(case, dtype=dtype), "headline", SLOW_TO_COMPILE) for case in OPS for dtype in DTYPES),
    *(Job("drop_in", replace(case, dtype=dtype), "headline") for case in DROP_INS for dtype in DTYPES),
    *(Job("op", replace(case, dtype=dtype), "sweep") for case in MORE_OPS for dtype in DTYPES),
    *(Job("model", case, "models") for case in MODELS),
]


def _tiny(job: Job) -> Job:
    if job.kind == "model":
        return replace(job, case=replace(job.case, nodes=14, batch=1, mask=job.case.mask and "k2"))
    return replace(job, case=replace(job.case, nodes=18, batch=1, heads=1, graphs=min(job.case.graphs, 2)))


REHEARSAL = list({job.case.name: job for job in map(_tiny, GRID)}.values())
