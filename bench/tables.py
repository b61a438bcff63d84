"""Results as Markdown tables."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bench.jobs import Job
from bench.markdown import Columns, table
from weaver.benchmarks.case import Case
from weaver.benchmarks.result import OURS, PEER, Result, figure

TITLES = {
    "kronecker_attention": "Kronecker attention",
    "kronecker_matmul": "Kronecker product",
    "tanimoto_scores": "Tanimoto scores",
    "masked_attention": "Masked attention",
    "attention_over_time": "Attention over time",
    "sdpa": "`scaled_dot_product_attention`",
    "multihead": "`MultiheadAttention`",
    "weaver": "Weaver",
    "ieeaformer": "IEEAFormer",
}
ADDITIONS = {"bias": "learned bias", "present": "padding", "weights": "weights returned", "rebuilt": "new every step"}


class Line(NamedTuple):
    job: Job
    result: Result


def in_words(case: Case) -> str:
    """The operator with all that it is given but the sizes."""
    score = [case.score] if case.op == "kronecker_attention" and case.score != "tanimoto" else []
    additions = [ADDITIONS.get(name, name) for name in case.additions]
    forward = ["forward only"] * (not case.backward)
    return ", ".join(filter(None, [TITLES[case.op], *score, _mask(case.mask), *additions, *forward]))


def memory_ratio(result: Result) -> float:
    return (result.best(PEER).peak_mb or 0) / (result.best(OURS).peak_mb or 1)


BRIEF: Columns[Line] = {
    "operator": lambda line: in_words(line.job.case),
    "nodes": lambda line: f"{line.job.case.nodes:,}",
    "dtype": lambda line: line.job.case.dtype,
}
SHAPE: Columns[Line] = {
    **BRIEF,
    "batch": lambda line: line.job.case.batch,
    "steps": lambda line: "" if line.job.kind == "drop_in" or "scores" in line.job.case.name else line.job.case.steps,
    "heads x width": lambda line: f"{line.job.case.heads} x {line.job.case.width}",
}
MODEL: Columns[Line] = {
    "model": lambda line: ", ".join(filter(None, [TITLES[line.job.case.model], _mask(line.job.case.mask)])),
    "task": lambda line: {"train": "training step", "predict": "forecast"}[line.job.case.task],
    "nodes": lambda line: f"{line.job.case.nodes:,}",
    "batch": lambda line: line.job.case.batch,
    "both sides": lambda line: line.result.note,
}
TIMES: Columns[Line] = {
    "Weaver, ms": lambda line: figure(line.result.best(OURS).ms),
    "fastest peer, ms": lambda line: f"{figure(line.result.best(PEER).ms)} ({line.result.fastest(PEER)})",
}
RATIOS: Columns[Line] = {
    "speed-up": lambda line: f"{line.result.ratio():.2f}x",
    "against oneDNN": lambda line: "" if line.result.eager_ratio() else f"{line.result.ratio(onednn=True):.2f}x",
    "without CUDA graphs": lambda line: f"{eager:.2f}x" if (eager := line.result.eager_ratio()) else "",
}
MEMORY: Columns[Line] = {
    "peak MB, Weaver / peer": lambda line: " / ".join(figure(line.result.best(s).peak_mb or 0) for s in (OURS, PEER))
}
DETAILS: Columns[Line] = {
    "triton / cuda, ms": lambda line: _by_backend(line.result),
    "ceiling": lambda line: _ceiling(line.result.share) if line.result.share else "",
    "measured": lambda line: ", ".join(filter(None, [line.result.date, line.result.commit])),
}


def everything(lines: Sequence[Line]) -> str:
    """A section for each group. Losses and failures appear too."""
    tables = [f"Measured on {machines(lines)}."]
    for group in dict.fromkeys(job.group for job, result in lines if result.compared):
        chosen = [line for line in lines if line.job.group == group and line.result.compared]
        columns = {**(MODEL if group == "models" else SHAPE), **TIMES, **RATIOS, **MEMORY, **DETAILS}
        tables.append(f"### {group.capitalize()}\n\n{table(chosen, columns)}")
    failed = [f"- `{result.name}`: {why}" for _, result in lines if (why := result.error or result.skipped)]
    return "\n\n".join(tables + ["### Cases that failed or did not run", "\n".join(failed)] * bool(failed))


def machines(lines: Sequence[Line]) -> str:
    return "; ".join(sorted({result.machine for _, result in lines} - {""}))


def _mask(name: str | None) -> str:
    if match := re.fullmatch(r"k(\d+)|(\d+)pct", name or ""):
        return f"{match[1]} neighbours" if match[1] else f"{match[2]}% of pairs"
    return {None: "", "dense": "all pairs", "largest": "LargeST"}.get(name, str(name).upper())


def _by_backend(result: Result) -> str:
    found = [result.contenders.get(f"weaver {name}") for name in ("triton", "cuda")]
    return " / ".join(figure(c.ms) if c else "none" for c in found) if any(found) else ""


def _ceiling(share: dict[str, float]) -> str:
    nearer = max(share, key=share.__getitem__)
    return f"{share[nearer]:.0%} of {nearer.replace('gemm', 'GEMM')}"
