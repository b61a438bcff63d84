"""Peers compute what the operators define, and a wrong result is never timed."""

import importlib.util
from dataclasses import replace
from unittest import mock

import pytest
import torch

from weaver.benchmarks import formulations, machine, peers
from weaver.benchmarks.case import Case, Effort
from weaver.benchmarks.contest import Contest
from weaver.benchmarks.masks import nearest_neighbors, synthetic_mask
from weaver.benchmarks.measure import measure
from weaver.benchmarks.peers import peers_for
from weaver.benchmarks.problem import Problem, WrongResult
from weaver.benchmarks.result import OURS
from weaver_kernels import SCORES, SpatialMask, backend_for, tanimoto_scores

SMALL = {"nodes": 13, "batch": 2, "steps": 3, "heads": 2, "width": 5}
CASES = [
    *(Case("kronecker_attention", score=score, mask=mask, **SMALL) for score in SCORES for mask in (None, "uneven")),
    *(Case("masked_attention", mask=mask, **SMALL) for mask in (None, "uneven", "k4")),
    *(Case(op, **SMALL) for op in ("kronecker_matmul", "tanimoto_scores", "attention_over_time")),
    Case("masked_attention", mask="uneven", bias=True, **SMALL),
    Case("masked_attention", mask="k2", graphs=2, **SMALL),
    Case("masked_attention", present=True, **SMALL),
    Case("attention_over_time", causal=True, **SMALL),
    Case("attention_over_time", bias=True, causal=True, present=True, **SMALL | {"steps": 10}),
]
EAGER = Effort(seconds=0, compile=False, details=False)


def problem_of(case):
    if case.mask != "uneven":
        return Problem(case)
    allowed = torch.rand(case.nodes, case.nodes, generator=torch.Generator().manual_seed(0)) < 0.3
    return Problem(case, mask=SpatialMask.from_dense(allowed | torch.eye(case.nodes, dtype=torch.bool)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_formulation_gives_the_reference_output_and_gradients(case):
    problem = problem_of(case)
    expected = problem.ours("reference")()
    entrants = [peer for peer in peers_for(problem) if not peer.left_out and peer.name != "KeOps"]
    assert len(entrants) >= 2
    for peer in entrants:
        torch.testing.assert_close(problem.passes(peer.build())(), expected, rtol=1e-4, atol=1e-5, msg=peer.name)


def test_under_dropout_the_peers_are_compared_without_it_and_timed_with_it(monkeypatch):
    problem = Problem(Case("attention_over_time", causal=True, dropout=0.5, **SMALL))
    for peer in peers_for(problem):
        run = problem.passes(peer.build())
        assert not torch.equal(run()[0], run()[0]), peer.name
    assert measure(problem, EAGER, ["torch"]).compared
    monkeypatch.setattr(peers, "_allowed", lambda problem: None)
    with pytest.raises(WrongResult, match="eager"):
        measure(problem, EAGER, ["torch"])


def test_a_peer_that_computes_something_else_fails_the_case():
    problem = Problem(Case("masked_attention", mask="k4", **SMALL))
    contest = Contest("", problem.device, problem.dtype, EAGER)
    contest.enter("weaver", OURS, problem.ours("torch"))
    transposed = formulations.sdpa_attention(problem.mask.to_dense().T)
    with pytest.raises(WrongResult, match="transposed"):
        contest.try_peer("transposed", lambda: problem.passes(transposed))


def test_a_peer_that_cannot_run_is_left_out_with_the_reason():
    contest = Contest("", torch.device("cpu"), torch.float32, EAGER)
    contest.try_peer("broken", lambda: 1 / 0)
    assert contest.result.left_out == {"broken": "it failed: ZeroDivisionError: division by zero"}
    assert not contest.entries


@pytest.fixture
def wrong_on_cpu():
    def scores(q, k):
        return tanimoto_scores(q, k) * (1.01 if backend_for("cpu", torch.float32) == "cpu" else 1)

    with mock.patch("weaver_kernels.tanimoto_scores", scores):
        yield Problem(Case("tanimoto_scores", **SMALL))


def test_a_wrong_kernel_is_not_timed(wrong_on_cpu):
    with pytest.raises(WrongResult, match="d_q"):
        measure(wrong_on_cpu, EAGER)


def test_a_fault_in_one_backend_is_recorded_beside_the_figures_of_the_other(wrong_on_cpu):
    result = measure(wrong_on_cpu, EAGER, ["cpu", "cuda", "torch"])
    assert result.error.startswith("cpu: WrongResult")
    assert "weaver cuda" in result.left_out
    assert set(result.contenders) == {"weaver torch", "eager"}


def test_peers_that_cannot_fit_or_win_are_left_out(monkeypatch):
    def reasons(case):
        return {peer.name: peer.left_out for peer in peers_for(Problem(case))}

    sparse = Case("masked_attention", 1000, steps=1, heads=1, width=1, mask="k2")
    assert reasons(sparse)["SDPA"] == "it would visit 500 times the allowed pairs"
    assert reasons(sparse)["gather"] is None
    assert "40%" in reasons(replace(sparse, nodes=100, mask="40pct"))["gather"]
    if not importlib.util.find_spec("torch_geometric"):
        assert "not installed" in reasons(sparse)["PyG"]
    monkeypatch.setattr(machine, "memory_bytes", lambda device: 40_000_000)
    dense = reasons(Case("kronecker_attention", 1000, steps=1, heads=1, width=1))
    assert "would need" in dense["eager"]
    assert dense["compiled"] is None


@pytest.mark.skipif(not machine.can_switch_to_onednn(torch.float32, torch.device("cpu")), reason="needs AVX-512 bf16")
def test_the_onednn_peer_still_computes_in_float32():
    a = torch.randn(2, 128, 128)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with machine.onednn_matmul():
        torch.testing.assert_close(a @ a, (a.double() @ a.double()).float(), rtol=0, atol=1e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_synthetic_masks_are_nearest_neighbours():
    points = torch.rand(3000, 2, generator=torch.Generator().manual_seed(0))
    nearest = SpatialMask.from_neighbors(torch.cdist(points.double(), points.double()).topk(4, largest=False).indices)
    assert torch.equal(synthetic_mask("k4", 3000).to_edge_index(), nearest.to_edge_index())
    assert synthetic_mask("40pct", 50).num_edges == 50 * 20
    assert nearest_neighbors(points[:3], 10).num_edges == 9


def test_a_batch_of_graphs_has_no_edge_between_them():
    ends = torch.linspace(100, 500, 16).cumsum(0).round()
    sources, targets = torch.bucketize(synthetic_mask("k8", 4800, 16).to_edge_index(), ends, right=True)
    assert torch.equal(sources, targets)


def test_flops_are_the_kernels_matrix_products():
    case = Case("kronecker_attention", 100, batch=3, steps=12, heads=2, width=16)
    spatial, temporal = 2 * 100 * 100 * (3 * 12 * 16 + 4 * 16), 3 * 2 * 12 * 12 * 100 * 16
    assert case.flops(100 * 100) == 3 * 2 * (spatial + temporal)
    masked = Case("masked_attention", 100, steps=1, heads=1, width=8, mask="k5", backward=False)
    assert masked.flops(500) == 2 * 500 * (8 + 8)
