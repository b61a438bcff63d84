"""An operator against its peers."""

from bench.jobs import Job
from bench.real_masks import problem_for
from weaver.benchmarks import measure as measuring
from weaver.benchmarks.case import Case, Effort
from weaver.benchmarks.result import Result


def measure(job: Job[Case], device: str, effort: Effort) -> Result:
    return measuring.measure(problem_for(job.case, device), effort)
