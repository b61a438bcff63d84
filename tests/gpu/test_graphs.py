"""Calls that are captured once as a CUDA graph, and replayed."""

import pytest
import torch

from tests.gpu.cases import (
    ADDITIONS,
    CASES,
    assert_same,
    captured,
    draw_new_values,
    each_of,
    every_backend,
    needs_gpu,
    served,
)
from weaver.benchmarks.case import Case

pytestmark = needs_gpu
WITH_DROPOUT = [
    Case("masked_attention", 131, 1, steps=2, heads=2, mask="k2", dropout=0.3),
    Case("attention_over_time", 40, 2, heads=2, causal=True, dropout=0.3),
]


@each_of(CASES + ADDITIONS)
@every_backend
def test_a_captured_graph_replays_on_new_values(case, backend):
    problem = served(case, backend)
    run = problem.ours(backend)
    graph, results = captured(run, warm_up=run)
    draw_new_values(problem)
    graph.replay()
    assert_same(results, run())


@each_of(WITH_DROPOUT)
def test_each_replay_drops_what_an_eager_call_would_at_that_random_state(case):
    run = served(case, "triton").ours("triton")
    graph, results = captured(run, warm_up=run)
    torch.cuda.manual_seed(7)
    replays = []
    for _ in range(2):
        graph.replay()
        replays.append([x.clone() for x in results])
    assert not torch.equal(replays[0][0], replays[1][0])

    torch.cuda.manual_seed(7)
    for replay in replays:
        assert_same(replay, run())


@each_of(WITH_DROPOUT)
@pytest.mark.filterwarnings("error:weaver")
def test_the_compilers_graphs_drop_anew_and_differentiate_what_they_dropped(case):
    problem = served(case, "auto")
    torch.compiler.reset()
    run = problem.passes(torch.compile(problem.function(), fullgraph=True, mode="reduce-overhead"))
    v, products = problem.inputs["v"].detach().double(), set()
    for _ in range(5):  # the compiler warms up and records before it replays
        torch.compiler.cudagraph_mark_step_begin()
        out, _, _, d_v = (x.double() for x in run())
        # The output is linear in v, so these two sums are equal only if both passes kept the same weights.
        forward, backward = out * problem.d_out, v * d_v
        assert (forward.sum() - backward.sum()).abs() <= 200 * 2**-24 * forward.norm()
        products.add(forward.sum().item())
    assert len(products) == 5
