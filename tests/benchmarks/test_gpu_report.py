"""The GPU report, rehearsed on the CPU."""

import importlib.util
import subprocess
import sys

from bench import commands, gpu_plan, results, tables
from bench.jobs import ROOT


def test_the_parts_keep_within_their_limits():
    parts = gpu_plan.plan()
    assert sum(part.seconds for part in parts.values()) < 20 * 60
    assert all(part.seconds <= part.most_seconds < 8 * 60 for part in parts.values())
    assert parts["headline"].most_seconds < 5 * 60


def test_what_is_absent_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "hypothesis" or None)
    lacking = [commands.build_cuda(), commands.sanitizer("memcheck", "cuda"), commands.pytest("suite")]
    assert [command.run(float("inf"), tmp_path)["skipped"] for command in lacking] == [
        "nvcc is not on the PATH",
        "compute-sanitizer is not on the PATH",
        "hypothesis is not installed",
    ]


def test_a_rehearsal_fills_the_tables(tmp_path):
    words = [sys.executable, "-m", "bench.gpu_report", "--rehearse", "--out", tmp_path, "headline", "faults", "models"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = results.read(tmp_path / "gpu.jsonl")
    assert {row["kind"] for row in rows} == {"op", "command", "model"}
    assert all(row["ratio"] > 0 for row in rows if row["kind"] != "command")
    assert all(0 < row["outside_attention"] < 1 for row in rows if row["kind"] == "model")
    report = tables.full_report(rows)
    assert all(row["name"] in report for row in rows)
