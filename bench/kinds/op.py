"""An operator against its peers."""

from bench.jobs import Job, Options, Row
from bench.real_masks import problem_for
from weaver.benchmarks import measure as measuring


def measure(job: Job, options: Options) -> Row:
    problem = problem_for(job.case, options.device)
    effort = measuring.Effort(options.seconds, options.compile, without=job.without)
    if options.warm:
        return {"left_out": measuring.warm(problem, effort)}
    return measuring.measure(problem, effort)
