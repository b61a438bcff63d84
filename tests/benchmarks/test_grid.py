"""The grid, its runner, its raw results and what is generated from them."""

import sys
import time
from dataclasses import asdict

import pytest

from bench import grid, limits, results
from bench.commands import Command
from bench.jobs import Job, Options, kronecker, masked, over_time
from bench.real_masks import problem_for
from bench.report import ORDER_FILE, write_docs
from bench.runner import measure_job, run_jobs
from bench.targets import targets_of
from tests.benchmarks import faulty_jobs
from weaver.benchmarks.case import DTYPES, OPS
from weaver_kernels import SCORES


def made_up_row(case, ratio, *, ms=10.0, device="cpu", **rest):
    contenders = {
        "weaver cpu": {"side": "ours", "ms": ms, "peak_mb": 1.0},
        "eager": {"side": "peer", "ms": ratio * ms, "peak_mb": 5.0},
    }
    return {
        **{"name": case.name, "kind": "op", "group": "headline", "case": asdict(case), "pairs": case.nodes**2},
        **{"contenders": contenders, "left_out": {}, "ours": "weaver cpu", "peer": "eager", "ratio": ratio},
        **{"share": {"gemm": 0.5, "copy": 0.1}, "ceiling": {"gflops": 100, "gb_per_s": 10}, "date": "2000-01-01"},
        "machine": {"device": device, "hardware": "an abacus", "versions": {"torch": "0"}},
    } | rest


def test_the_grid_covers_every_op_score_dtype_and_size_once():
    names = [job.name for job in grid.GRID]
    assert len(set(names)) == len(names)
    cases = [job.case for job in grid.GRID if job.kind == "op"]
    assert {case.op for case in cases} == set(OPS)
    assert {(case.score, bool(case.mask)) for case in cases} == {(s, m) for s in SCORES for m in (False, True)}
    assert {case.dtype for case in cases} == set(DTYPES)
    assert {case.nodes for case in cases} >= {20, 8600, 100_000}
    assert {case.steps for case in cases} >= {12, 24, 96}
    assert {case.width for case in cases} >= {8, 19, 38, 43, 64}


def test_cases_are_selected_by_group_or_name():
    assert {job.group for job in grid.select(["held-out"])} == {"held-out"}
    assert [job.case.nodes for job in grid.select(["scores-n20-*"])] == [20]
    with pytest.raises(SystemExit, match="nothing"):
        grid.select(["headline", "nothing"])


def test_a_failing_case_costs_no_other():
    jobs = [Job("op", kronecker(5, 1), group) for group in ("raises", "fine", "dies", "fine", "lacks", "fine")]
    rows = list(run_jobs(jobs, Options(), case_seconds=600, measure=faulty_jobs.measure))
    assert [row.get("error") or row.get("skipped") for row in rows] == [
        *("ValueError: first line", None),
        *("the process ended with status -9", None),
        *("no data", None),
    ]
    assert rows[1]["process"] != rows[3]["process"] == rows[5]["process"]


def test_time_limits_stop_a_case_and_a_command(tmp_path):
    jobs = [Job("op", kronecker(5, 1), group) for group in ("hangs", "fine")]
    deadline = time.monotonic() + 0.5
    hung, late = run_jobs(jobs, Options(), case_seconds=600, deadline=deadline, measure=faulty_jobs.measure)
    assert "process" not in hung
    assert late["skipped"] == "the time limit was reached"
    forever = Command("forever", [[sys.executable, "-c", "import signal; signal.pause()"]])
    assert forever.run(time.monotonic() + 0.5, tmp_path)["error"] == "stopped at the time limit"


def test_a_rerun_replaces_its_row_but_a_skip_does_not(tmp_path):
    path = tmp_path / "rows.jsonl"
    for row in ({"name": "a", "ms": 1}, {"name": "b", "ms": 2}, {"name": "a", "ms": 3}, {"name": "b", "skipped": "no"}):
        results.store(path, row)
    assert [(row["name"], row["ms"]) for row in results.read(path)] == [("b", 2), ("a", 3)]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (made_up_row(kronecker(207, 1), 2.4), {"2.5x": False}),
        (made_up_row(kronecker(3834, 1), 3.1), {"3x": True, "75% of GEMM": False}),
        (made_up_row(kronecker(207, 1, dtype="bfloat16"), 2.1), {"2x": True}),
        (
            made_up_row(kronecker(1396, 1, dtype="bfloat16"), 1, device="cuda"),
            {"2x": False, "35% of the roofline": True},
        ),
        (made_up_row(masked(170, 1, "k10"), 5, pairs=1700), {"4x": True}),
        (made_up_row(masked(883, 1, "k10"), 5, pairs=8830), {"8x": False}),
        (made_up_row(masked(170, 1, "42pct"), 1.4, pairs=170 * 72), {"1.5x": False}),
        (made_up_row(over_time(170, 1), 3), {"3x": True}),
        (made_up_row(kronecker(20, 1), 0.5, ms=0.09), {"0.9x": True}),
        (made_up_row(kronecker(20, 1), 0.5, ms=0.11), {"0.9x": False}),
    ],
)
def test_targets(row, expected):
    assert dict(targets_of(row)) == expected


def test_the_docs_show_losses_and_failures_and_keep_their_own_text(tmp_path):
    def marked(*names):
        return "".join(f"before\n# <generated {name}>\nstale\n# </generated {name}>\nafter\n" for name in names)

    files = {"docs/performance.md": marked("cpu", "gpu"), "README.md": marked("headline"), ORDER_FILE: marked("order")}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    failed = {"name": "lost", "kind": "op", "group": "masked", "error": "a | b"}
    rows = [made_up_row(kronecker(207, 1), 0.8), made_up_row(kronecker(883, 1), 5), failed]
    write_docs(rows, [], tmp_path)
    performance, readme, order = ((tmp_path / name).read_text() for name in files)
    for text in (
        "0.800x",
        "**2.5x missed**",
        "1 of 2 operator cases",
        "geometric mean of 2.00x",
        "an abacus",
        r"a \| b",
    ):
        assert text in performance
    assert "Nothing has been measured on a GPU." in performance
    assert "stale" not in performance + readme + order
    assert performance.count("before") == performance.count("after") == 2
    assert "| Kronecker-Tanimoto attention, 883 nodes, float32 | 10.0 | 50.0 (eager) | 5.00x |" in readme
    assert (tmp_path / "docs" / "performance.png").exists()

    on_gpu = made_up_row(over_time(170, 1), 2, device="cuda")
    for name, eager_ms in (("triton", 3.0), ("cuda", 2.0)):
        on_gpu["contenders"][f"weaver {name}"] = {"side": "ours", "ms": 1.0, "eager_ms": eager_ms}
    write_docs(rows, [on_gpu], tmp_path)
    assert '("masked_attention", "softmax", False, "float32", 19, 12, "cuda"),' in (tmp_path / ORDER_FILE).read_text()


@pytest.mark.parametrize("case", [kronecker(9, 1, heads=2), masked(9, 1, "k3"), over_time(3, 2)], ids=lambda c: c.op)
def test_a_layer_gives_the_same_results_on_its_peers(case):
    row = measure_job(Job("layer", case, "layers"), Options(seconds=0, compile=False))
    assert "eager" in row["contenders"]
    assert set(row["left_out"].values()) == {"it was not asked for"}


@pytest.mark.parametrize(
    ("name", "nodes", "neighbors"), [("pems08", 170, 72), ("pems04", 307, 23), ("pems07", 883, 13)]
)
def test_real_masks_have_their_known_density(shared_data, name, nodes, neighbors):
    assert problem_for(masked(nodes, 1, name, steps=1), "cpu").pairs / nodes == pytest.approx(neighbors, abs=1)


@pytest.mark.parametrize("case", [kronecker(9, 1, heads=2), masked(9, 1, "k3"), over_time(3, 2)], ids=lambda c: c.op)
def test_limits_are_timed_beside_weaver(case):
    row = measure_job(Job("limit", case, "limits"), Options(seconds=0))
    assert set(row["limits"]) == {"weaver", "traffic", "products"}


def test_only_missed_targets_are_set_against_their_limits():
    missed, met = made_up_row(kronecker(207, 1), 2), made_up_row(kronecker(325, 1), 3)
    times = {name: {"ms": ms} for name, ms in (("weaver", 20), ("products", 18), ("traffic", 1))}
    lines = limits.report([missed, met, {"name": f"limit-{missed['name']}", "kind": "limit", "limits": times}])
    assert lines.splitlines()[2:] == [f"| `{missed['name']}` | 80% | 50% | 90% | 5% |"]
