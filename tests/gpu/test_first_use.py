"""The first call of a kind loads or compiles kernels and, under `auto`, tries them. It may come at any moment."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tests.gpu.cases import (
    ADDITIONS,
    CASES,
    assert_near,
    assert_same,
    captured,
    draw_new_values,
    each_of,
    every_backend,
    needs_gpu,
    on_a_side_stream,
    served,
)
from weaver.benchmarks.problem import Problem
from weaver_kernels.backends import CANDIDATES
from weaver_kernels.backends.choice import forget_trials
from weaver_kernels.plan import forget_plans

pytestmark = [needs_gpu, pytest.mark.filterwarnings("error:weaver")]


@pytest.fixture
def untried(monkeypatch):
    """Gives a problem that a backend serves, as the only one that `auto` may take and has yet to try."""

    def problem_for(case, backend):
        problem = served(case, backend)
        monkeypatch.setitem(CANDIDATES, "cuda", (backend,))
        forget_plans(), forget_trials()
        return problem

    yield problem_for
    forget_plans(), forget_trials()


def in_a_new_process(function, *arguments, **environment):
    code = f"from {__name__} import *; {function.__name__}(*{arguments!r})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2], check=True)


@each_of(CASES + ADDITIONS)
@every_backend
def test_the_trial_passes_from_a_side_stream_and_leaves_the_random_state(untried, case, backend):
    problem = untried(case, backend)
    before = torch.get_rng_state(), torch.cuda.get_rng_state()
    with on_a_side_stream():
        results = problem.ours("auto")()
    assert_same((torch.get_rng_state(), torch.cuda.get_rng_state()), before)
    assert_same(results, problem.ours(backend)())


@each_of(CASES[:2])
@every_backend
def test_auto_captures_no_untried_kernel_and_tries_it_afterwards(untried, case, backend):
    problem = untried(case, backend)
    with pytest.warns(RuntimeWarning, match="graph capture") as caught:
        graph, results = captured(problem.ours("auto"), warm_up=problem.ours("torch"))
    assert sum(str(warning.message).startswith("weaver") for warning in caught) == 1
    draw_new_values(problem)
    graph.replay()
    assert_near(results, problem.ours("torch")())
    assert_same(problem.ours("auto")(), problem.ours(backend)())


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@every_backend
def test_first_use_in_compiled_code(untried, backend, mode):
    problem = untried(CASES[0], backend)
    torch.compiler.reset()
    run = problem.passes(torch.compile(problem.function(), fullgraph=True, mode=mode))
    for _ in range(4):  # with graphs, the compiler warms up and records before it replays
        torch.compiler.cudagraph_mark_step_begin()
        results = [x.clone() for x in run()]
        assert_same(results, problem.ours(backend)())
        draw_new_values(problem)


def capture_before_any_kernel_is_loaded(backend):
    problem = Problem(CASES[0], "cuda")
    graph, results = captured(problem.ours(backend), warm_up=problem.ours("torch"))
    graph.replay()
    assert_near(results, problem.ours("torch")())


@every_backend
def test_a_forced_backend_starts_during_graph_capture(backend):
    served(CASES[0], backend)
    in_a_new_process(capture_before_any_kernel_is_loaded, backend)


def run_twice_with_triton_first():
    CANDIDATES["cuda"] = ("triton",)
    problem = Problem(CASES[0], "cuda")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_near(problem.ours("auto")(), problem.ours("reference")())
    (message,) = (str(warning.message) for warning in caught if str(warning.message).startswith("weaver"))
    assert "triton: " in message


def test_without_a_c_compiler_auto_gives_the_right_result_and_one_warning(tmp_path):
    served(CASES[0], "triton")
    in_a_new_process(run_twice_with_triton_first, CC=str(tmp_path / "cc"), TRITON_CACHE_DIR=str(tmp_path))
