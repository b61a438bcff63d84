"""The grid, its runner, its raw results and what is generated from them."""

import shutil

import pytest

from bench import gpu_grid, grid, results, targets
from bench.compare import compare
from bench.jobs import ROOT, Job, drop_in, kronecker, masked, over_time
from bench.real_masks import problem_for
from bench.report import CHART, GRID_PAGE, ORDER_FILE, PAGE, write_docs
from bench.runner import run_jobs
from tests.benchmarks import faulty_jobs
from weaver.benchmarks.case import DTYPES, OPS, Effort
from weaver.benchmarks.result import Contender, Result
from weaver_kernels import SCORES

GENERATED = ("README.md", PAGE, GRID_PAGE, ORDER_FILE)


def made_up(case, ratio, *, ms=10.0, eager_ms=None, pairs=None):
    contenders = {
        "weaver cpu": Contender("ours", ms, 0.0, 3, eager_ms=eager_ms, peak_mb=1.0),
        "eager": Contender("peer", ratio * ms, 0.0, 3, eager_ms=eager_ms, peak_mb=5.0),
    }
    return Result(case.name, "an abacus", contenders, pairs=pairs or case.nodes**2, share={"gemm": 0.6, "copy": 0.1})


@pytest.fixture
def pages(tmp_path):
    for page in GENERATED:
        (tmp_path / page).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def test_the_grid_covers_every_op_score_dtype_and_size_once():
    names = [job.case.name for job in grid.GRID]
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
    found = [result for _, result in run_jobs(jobs, "cpu", Effort(), 600, faulty_jobs.measure)]
    assert [result.error or result.skipped for result in found] == [
        *("ValueError: first line second line", ""),
        *("its process died, or took over 600 s", ""),
        *("no data", ""),
    ]
    assert found[1].note != found[3].note == found[5].note  # the process


def test_a_case_that_hangs_is_stopped():
    ((_, result),) = run_jobs([Job("op", kronecker(5, 1), "hangs")], "cpu", Effort(), 0.1, faulty_jobs.measure)
    assert "took over" in result.error


def test_another_checkout_is_timed_on_its_own_kernels(tmp_path, capsys):
    shutil.copytree(ROOT / "kernels" / "weaver_kernels", tmp_path / "kernels" / "weaver_kernels")
    with (tmp_path / "kernels" / "weaver_kernels" / "__init__.py").open("a") as file:
        file.write("\ndel masked_attention\n")
    compare([Job("op", case, "") for case in (kronecker(5, 1), masked(5, 1, "k2"))], tmp_path, seconds=0)
    _, timed, lacking = capsys.readouterr().out.splitlines()
    assert float(timed.split()[-1].removesuffix("x")) > 0
    assert "no attribute 'masked_attention'" in lacking


def test_a_rerun_replaces_its_row_but_a_skip_does_not(tmp_path):
    path = tmp_path / "rows.jsonl"
    for row in ({"name": "a", "ms": 1}, {"name": "b", "ms": 2}, {"name": "a", "ms": 3}, {"name": "b", "skipped": "no"}):
        results.store(path, row)
    assert [(row["name"], row["ms"]) for row in results.read(path)] == [("b", 2), ("a", 3)]


@pytest.mark.parametrize(
    ("case", "ratio", "details", "expected"),
    [
        (kronecker(207, 1), 1.2, {}, [(0.5, True)]),
        (kronecker(3834, 1), 3.1, {}, [(0.75, False)]),
        (kronecker(883, 1), 2.5, {"eager_ms": 20}, [(2, False), (2, True), (0.35, True)]),
        (masked(170, 1, "k10"), 5, {"pairs": 1700}, [(4, True)]),
        (masked(883, 1, "k10"), 5, {"pairs": 8830}, [(8, False)]),
        (masked(883, 1, "k10", bias=True), 5, {"pairs": 8830}, [(4, True)]),
        (masked(4800, 1, "k8", graphs=16), 1.6, {"pairs": 38_400}, [(1.5, True)]),
        (masked(170, 1, "42pct"), 1.4, {"pairs": 170 * 72}, [(1.5, False)]),
        (over_time(170, 1, causal=True, dropout=0.1), 3, {}, [(3, True)]),
        (kronecker(20, 1), 0.5, {"ms": 0.09}, []),
        (kronecker(20, 1), 0.5, {"ms": 0.11}, [(0.9, False)]),
        (drop_in("sdpa", 4, 1, 1, 8), 0.94, {"ms": 0.01}, [(0.95, False)]),
    ],
)
def test_targets(case, ratio, details, expected):
    job = Job("op" if case.op in OPS else "drop_in", case, "")
    assert [(aim.wanted, aim.met) for aim in targets.of(job, made_up(case, ratio, **details))] == expected


def test_the_docs_hold_the_recorded_figures(pages):
    write_docs(results.FOLDER / "cpu.jsonl", results.FOLDER / "gpu.jsonl", pages)
    for page in GENERATED:
        assert (pages / page).read_text(encoding="utf-8") == (ROOT / page).read_text(encoding="utf-8")


def test_the_docs_show_losses_and_failures_and_the_targets_are_only_printed(pages, capsys):
    loss, win, on_gpu = kronecker(207, 32), kronecker(883, 8), made_up(over_time(170, 16), 2, eager_ms=4.0)
    for result in (made_up(loss, 0.8), made_up(win, 5), Result(kronecker(20, 1).name, error="it broke")):
        results.store(pages / "cpu.jsonl", result.to_json())
    for name, eager_ms in (("triton", 3.0), ("cuda", 2.0)):
        on_gpu.contenders[f"weaver {name}"] = Contender("ours", 1.0, 0.0, 3, eager_ms=eager_ms)
    assert on_gpu.name in {job.case.name for job in gpu_grid.GRID}
    results.store(pages / "gpu.jsonl", on_gpu.to_json())

    write_docs(pages / "cpu.jsonl", pages / "gpu.jsonl", pages)
    readme, page, grid_page, order = ((pages / name).read_text(encoding="utf-8") for name in GENERATED)
    assert "| Kronecker attention, 883 nodes | 5.00x | 5.00x | 5.0x |" in readme
    assert page.count("0.80x | 0.80x") == 2  # among the headline cases, and where we do not win
    assert "geometric mean is 2.00x" in page
    assert all(text in grid_page for text in ("an abacus", "it broke", "| 1.00 / 1.00 |"))
    assert '("masked_attention", "softmax", False, "float32", 19, 12, "cuda"),' in order
    assert (pages / CHART).exists()
    assert f"{win.name:<56}MISSED: share of the GEMM rate is 0.6" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "nodes", "neighbors"), [("pems08", 170, 72), ("pems04", 307, 23), ("pems07", 883, 13)]
)
def test_real_masks_have_their_known_density(shared_data, name, nodes, neighbors):
    assert problem_for(masked(nodes, 1, name, steps=1), "cpu").pairs / nodes == pytest.approx(neighbors, abs=1)
