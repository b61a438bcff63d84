"""The GPU report's plan, and its commands on the CPU."""

import shlex
import subprocess

import pytest

from bench import gpu_grid, gpu_report
from bench.jobs import ROOT
from bench.runner import measure_job
from weaver.benchmarks.case import OPS, Effort

REHEARSED = {job.case.name: job for job in gpu_grid.REHEARSAL if "bf16" not in job.case.name}


def test_the_first_part_covers_every_kernel_and_trains_within_five_minutes(tmp_path):
    compiling, timing = gpu_report.plan(tmp_path, rehearse=False)["headline"]
    assert timing.until < 300
    assert any("weaver demo --epochs 1" in command for command in compiling.commands)
    first = {(job.case.op, job.case.dtype) for job in gpu_grid.GRID if job.group == "headline"}
    ops = {*OPS, "sdpa", "multihead"} - {"kronecker_matmul"}
    assert first == {(op, dtype) for op in ops for dtype in ("bfloat16", "float32")}


def test_a_command_is_logged_with_its_outcome_and_stopped_with_its_children(tmp_path):
    commands = {"echo fine": 60, "echo broken; exit 3": 60, "sleep 600 & sleep 600": 0.2}
    passed = [gpu_report.run_command(command, seconds, tmp_path / "log") for command, seconds in commands.items()]
    assert passed == [True, False, False]
    outcomes = [entry.splitlines()[1:] for entry in (tmp_path / "log").read_text().strip().split("\n\n")]
    assert outcomes == [["fine", "passed"], ["broken", "FAILED with status 3"], ["CUT SHORT"]]


def test_the_benchmark_commands_of_the_plan_select_cases(tmp_path):
    stages = [stage for part in gpu_report.plan(tmp_path, rehearse=False).values() for stage in part]
    commands = [command for stage in stages for command in stage.commands if " run " in command]
    assert len(commands) == 3
    for command in commands:
        listed = subprocess.run(shlex.split(command.replace(" run ", " list ")), cwd=ROOT, capture_output=True)
        assert listed.stdout and not listed.returncode


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("name", REHEARSED)
def test_each_kind_of_case_is_rehearsed(name):
    result = measure_job(REHEARSED[name], "cpu", Effort(0, compile=False, details=False))
    assert result.compared
    assert not result.error
    assert not [reason for reason in result.left_out.values() if "failed" in reason]
