"""Which formulations compete in a case, and why the others are left out."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from weaver.benchmarks import formulations as plain
from weaver.benchmarks import libraries, machine
from weaver.benchmarks.problem import Problem

_MEMORY_SHARE = 0.5
_DENSE_FROM = 1 / 100  # below this share of allowed pairs, visiting them all cannot win
_GATHER_UP_TO = 1 / 5  # and above this share, gathering them cannot
_SMALL = 64  # up to this many nodes, overheads decide and both kinds compete


@dataclass(frozen=True)
class Peer:
    name: str
    build: Callable[[], Callable[..., Tensor]]
    compiled: bool = False
    compiles_itself: bool = False
    onednn: bool = False  # its time goes into `torch.matmul`, so it also runs with oneDNN behind that
    left_out: str | None = None

    def function(self, problem: Problem) -> Callable[..., Tensor]:
        function = self.build()
        if not machine.multiplies(problem.dtype, problem.device):
            function = _in_float32(function)
        if self.compiled and not self.compiles_itself:
            return torch.compile(function, fullgraph=True, dynamic=False)
        return function


def peers_for(problem: Problem) -> list[Peer]:
    op = problem.case.op
    if op == "kronecker_attention":
        return list(_kronecker_peers(problem))
    if op in ("masked_attention", "attention_over_time"):
        return list(_attention_peers(problem))
    function = plain.tanimoto if op == "tanimoto_scores" else plain.kronecker_product
    return list(_eager_and_compiled(problem, lambda: function, problem.case.batch * problem.case.heads))


def _kronecker_peers(problem: Problem) -> Iterator[Peer]:
    case, mask, score, scale = problem.case, problem.mask, problem.case.score, problem.options["scale"]
    matrices = case.batch * case.heads

    def around(spatial: Callable[[], plain.Spatial]) -> Callable[[], Callable[..., Tensor]]:
        return lambda: plain.kronecker(spatial(), score, scale)

    if case.linear:
        yield from _eager_and_compiled(problem, lambda: plain.linear_kronecker(score, scale), 0)
        return
    yield from _eager_and_compiled(problem, around(lambda: plain.dense_spatial(score, _allowed(problem))), matrices)
    if score == "softmax":
        sdpa = around(lambda: plain.sdpa_spatial(_allowed(problem)))
        yield Peer("SDPA", sdpa, left_out=_against_dense(problem, 4 * matrices))
    if mask is not None:
        bag, reason = around(lambda: plain.bag_spatial(score, mask)), _against_gather(problem, 0)
        yield Peer("embedding bag", bag, left_out=reason)
        if problem.device.type == "cpu":
            yield Peer("compiled embedding bag", bag, compiled=True, left_out=reason)
        gather = around(lambda: plain.as_spatial(plain.gather_attention(score, mask)))
        pyg = around(lambda: plain.as_spatial(libraries.message_passing(score, mask)))
        # Compiled for the CPU, a gather of values this wide takes four times as long as the bag.
        yield from (p for p in _sparse_peers(problem, gather, pyg) if not p.compiled or problem.device.type != "cpu")
    elif score == "tanimoto":
        reason = _missing("pykeops") or (None if case.dtype == "float32" else "it computes in float32")
        yield Peer("KeOps", around(libraries.keops_spatial), left_out=reason)


def _attention_peers(problem: Problem) -> Iterator[Peer]:
    case, mask, on_gpu = problem.case, problem.mask, problem.device.type == "cuda"
    matrices = 0 if case.op == "attention_over_time" else case.batch * case.steps * case.heads
    against_dense = _against_dense(problem, 2)
    yield Peer("SDPA", lambda: plain.sdpa_attention(_allowed(problem), 8 if on_gpu else 1), left_out=against_dense)
    if problem.pairs > _GATHER_UP_TO * case.nodes**2:  # under a sparser mask, SDPA alone stands for the dense forms
        yield from _eager_and_compiled(problem, lambda: plain.dense_attention(_allowed(problem)), matrices)
    if mask is not None:
        gather, pyg = (
            lambda: plain.gather_attention("softmax", mask),
            lambda: libraries.message_passing("softmax", mask),
        )
        yield from _sparse_peers(problem, gather, pyg)
        reason = "it has no backward pass on the CPU" if case.backward and not on_gpu else against_dense
        yield Peer(
            "FlexAttention", lambda: plain.flex_attention(mask), compiled=True, compiles_itself=True, left_out=reason
        )


def _eager_and_compiled(problem: Problem, build: Callable[[], Callable[..., Tensor]], matrices: int) -> Iterator[Peer]:
    """At its peak, the eager backward pass holds about seven N x N matrices per head, and the compiled one four."""
    yield Peer("eager", build, onednn=True, left_out=_against_dense(problem, 7 * matrices))
    yield Peer("compiled", build, compiled=True, onednn=True, left_out=_against_dense(problem, 4 * matrices))


def _sparse_peers(problem: Problem, gather: Callable[[], Callable], pyg: Callable[[], Callable]) -> Iterator[Peer]:
    yield Peer("gather", gather, left_out=_against_gather(problem, 5))
    yield Peer("compiled gather", gather, compiled=True, left_out=_against_gather(problem, 2))
    yield Peer("PyG", pyg, left_out=_missing("torch_geometric") or _against_gather(problem, 7))


def _against_dense(problem: Problem, matrices: int) -> str | None:
    all_pairs = problem.case.nodes**2
    if problem.pairs < _DENSE_FROM * all_pairs:
        return f"it would visit {all_pairs // problem.pairs} times the allowed pairs"
    return _too_large(problem, matrices * all_pairs)


def _against_gather(problem: Problem, copies: int) -> str | None:
    nodes = problem.case.nodes
    if nodes > _SMALL and problem.pairs > _GATHER_UP_TO * nodes**2:
        return f"the mask allows {problem.pairs / nodes**2:.0%} of the pairs, where dense products are faster"
    return _too_large(problem, copies * problem.case.value_elements * problem.pairs // nodes)


def _too_large(problem: Problem, elements: int) -> str | None:
    needed = elements * (problem.dtype.itemsize if machine.multiplies(problem.dtype, problem.device) else 4)
    fits = needed <= _MEMORY_SHARE * machine.memory_bytes(problem.device)
    return None if fits else f"it would need about {needed / 1e9:.0f} GB"


def _missing(module: str) -> str | None:
    return None if importlib.util.find_spec(module) else f"{module} is not installed"


def _allowed(problem: Problem) -> Tensor | None:
    return None if problem.mask is None else problem.mask.to_dense()


def _in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: function(*(x.float() for x in inputs)).to(inputs[0].dtype)
