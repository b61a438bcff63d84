"""The grid under pytest: `pytest bench -k "headline and n207"`. A wrong result fails; a missed target is only shown."""

import pytest

from bench import targets
from bench.grid import GRID
from bench.jobs import Job, Skipped
from bench.runner import measure_job
from weaver.benchmarks.case import Effort
from weaver.machine import choose_device


@pytest.mark.parametrize("job", GRID, ids=lambda j: f"{j.group}:{j.case.name}")
def test_case(job: Job, capsys: pytest.CaptureFixture[str]) -> None:
    try:
        result = measure_job(job, str(choose_device()), Effort())
    except Skipped as reason:
        pytest.skip(str(reason))
    with capsys.disabled():
        print(f"\n{result}", *targets.of(job, result), sep="\n  ")
    assert not result.error
