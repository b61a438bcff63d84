"""The speed that the project aims for."""

from typing import NamedTuple

from bench.jobs import Job, ModelCase
from weaver.benchmarks.case import Case
from weaver.benchmarks.result import OURS, PEER, Result

SMALLEST, LARGE = 170, 883  # nodes; below the first, a call is mostly overhead and only has to keep up
KEEP_UP, CLOSE_MS = 0.9, 0.05
SPEED = "speed over the fastest peer's"


class Target(NamedTuple):
    what: str
    wanted: float
    measured: float
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.measured <= self.wanted if self.at_most else self.measured >= self.wanted

    def __str__(self) -> str:
        bound = f"{'at most' if self.at_most else 'at least'} {self.wanted:g}"
        return f"{'met' if self.met else 'MISSED'}: {self.what} is {self.measured:.3g}, and should be {bound}"


def of(job: Job, result: Result) -> list[Target]:
    if not result.compared:
        return []
    if job.kind == "drop_in":
        return [Target(SPEED, 0.95, result.eager_ratio() or result.ratio())]
    if job.kind == "model" and job.case.task == "train":
        return _for_training(job.case, result)
    if job.kind == "op" and (eager := result.eager_ratio()):
        roofline = [Target("share of the roofline", 0.35, max(result.share.values()))] * (job.case.nodes >= LARGE)
        return [Target(f"{SPEED}, eagerly,", 2, eager), Target(f"{SPEED}, as a graph,", 2, result.ratio()), *roofline]
    aim = _on_cpu(job.case, result) if job.kind == "op" and job.case.nodes >= SMALLEST and job.case.backward else None
    close = result.best(OURS).ms - result.best(PEER).ms <= CLOSE_MS and result.ratio() < KEEP_UP
    return [aim] if aim else [] if close else [Target(SPEED, KEEP_UP, result.ratio())]


def _on_cpu(case: Case, result: Result) -> Target | None:
    if case.op == "kronecker_attention" and case.score == "tanimoto" and case.mask is None:
        # Its matrix products alone, at the machine's best rate, take longer than a third of the peer's time.
        return Target("share of the GEMM rate", 0.75 if case.nodes >= LARGE else 0.5, result.share["gemm"])
    neighbors, masked = (result.pairs or 0) / case.nodes, case.op == "masked_attention"
    rules = (
        (case.graphs > 1, 1.5),
        (case.op == "tanimoto_scores", 2),
        (case.op == "attention_over_time" and case.steps == 12, 3),
        (masked and neighbors <= 16, 8 if case.nodes >= LARGE and not case.bias else 4),
        (masked and 0.35 <= neighbors / case.nodes <= 0.45, 1.5),
    )
    return next((Target(SPEED, wanted, result.ratio()) for applies, wanted in rules if applies), None)


def _for_training(case: ModelCase, result: Result) -> list[Target]:
    if case.nodes < LARGE:
        return [Target(SPEED, 1.2 if case.model == "ieeaformer" else 1.15, result.ratio())]
    memory = (result.best(OURS).peak_mb or 0) / (result.best(PEER).peak_mb or 1)
    return [Target(SPEED, 2, result.ratio()), Target("memory over the fastest peer's", 0.5, memory, at_most=True)]
