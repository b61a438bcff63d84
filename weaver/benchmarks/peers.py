"""Which formulations compete in a case, and why the others are left out."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from weaver.benchmarks import formulations as plain
from weaver.benchmarks import libraries, machine
from weaver.benchmarks.problem import Problem, Run
from weaver_kernels import use_backend

Build = Callable[[], Callable[..., Tensor]]

_MEMORY_SHARE = 0.5
_DENSE_FROM = 1 / 100  # below this share of allowed pairs, visiting them all cannot win
GATHER_UP_TO = 1 / 5  # and above this share, gathering them cannot
_SMALL = 64  # up to this many nodes, overheads decide and both kinds compete


@dataclass(frozen=True)
class Peer:
    name: str
    build: Build
    compiled: bool = False
    compiles_itself: bool = False
    matmul: bool = False  # its time goes into torch's matrix products
    left_out: str | None = None

    def run(self, problem: Problem) -> Run:
        function = (lambda **inputs: self.build()(**inputs)) if problem.case.graphs > 1 else self.build()
        if not machine.multiplies(problem.dtype, problem.device):
            function = _in_float32(function, problem.dtype)
        if self.compiled and not self.compiles_itself:
            function = torch.compile(function, fullgraph=True, dynamic=False)
        return use_backend("torch")(problem.passes(function))


def peers_for(problem: Problem) -> list[Peer]:
    case = problem.case
    matrices = case.batch * case.heads
    written = {"bias", "rebuilt"} if case.mask else {"bias", "present", "causal", "dropout"}
    if case.function == "masked_attention" and written.issuperset(case.additions):
        return list(_attention_peers(problem))
    if case.additions:  # of a kind for which the `torch` backend is the only formulation
        return list(_eager_and_compiled(problem, problem.function, matrices))
    if case.op == "kronecker_attention":
        return list(_kronecker_peers(problem))
    function = plain.tanimoto if case.op == "tanimoto_scores" else plain.kronecker_product
    return list(_eager_and_compiled(problem, lambda: function, matrices))


def _kronecker_peers(problem: Problem) -> Iterator[Peer]:
    case, score, scale = problem.case, problem.case.score, problem.options["scale"]
    matrices = case.batch * case.heads

    def around(spatial: Callable[[], plain.Spatial]) -> Build:
        return lambda: plain.kronecker(spatial(), score, scale)

    if case.linear:
        yield from _eager_and_compiled(problem, lambda: plain.linear_kronecker(score, scale), 0)
        return
    yield from _eager_and_compiled(problem, around(lambda: plain.dense_spatial(score, _allowed(problem))), matrices)
    if score == "softmax":
        sdpa = around(lambda: plain.sdpa_spatial(_allowed(problem)))
        yield Peer("SDPA", sdpa, matmul=True, left_out=_against_dense(problem, 4 * matrices))
    if case.mask:
        graph = plain.Graph(problem.edge_index(), case.nodes)
        yield Peer(
            "embedding bag", around(lambda: plain.bag_spatial(score, graph)), left_out=_against_gather(problem, 0)
        )
        gather = around(lambda: plain.as_spatial(plain.gather_attention(score, graph)))
        yield from _sparse_peers(
            problem, gather, around(lambda: plain.as_spatial(libraries.message_passing(score, graph)))
        )
    elif score == "tanimoto":
        reason = _missing("pykeops") or (None if case.dtype == "float32" else "it computes in float32")
        yield Peer("KeOps", around(libraries.keops_spatial), left_out=reason)


def _attention_peers(problem: Problem) -> Iterator[Peer]:
    case, mask = problem.case, problem.mask
    matrices = 0 if case.op == "attention_over_time" else case.batch * case.steps * case.heads
    graph = plain.Graph(problem.edge_index(), case.nodes) if mask else None

    def dense(form: Callable[[Tensor | None, float], Callable[..., Tensor]]) -> Build:
        if graph and case.bias:
            return lambda: plain.with_dense_bias(form(None, 0.0), graph)
        return lambda: form(_allowed(problem), case.dropout)

    only_causal = case.causal and not (case.bias or case.present)
    sdpa = (
        functools.partial(plain.sdpa_attention, None, case.dropout, True)
        if only_causal
        else dense(plain.sdpa_attention)
    )
    against_dense = _against_dense(problem, 4 * matrices if case.bias else 2)  # a learned mask may unfuse it
    yield Peer("SDPA", sdpa, matmul=True, left_out=against_dense)
    if problem.pairs > GATHER_UP_TO * case.nodes**2:  # under a sparser mask, SDPA alone stands for the dense forms
        yield from _eager_and_compiled(problem, dense(plain.dense_attention), matrices)
    if mask and graph:
        gather = functools.partial(plain.gather_attention, "softmax", graph)
        yield from _sparse_peers(problem, gather, functools.partial(libraries.message_passing, "softmax", graph))
    if mask and not case.additions:
        reason = "it has no backward pass on the CPU" if case.backward and mask.device.type == "cpu" else against_dense
        yield Peer(
            "FlexAttention", lambda: plain.flex_attention(mask), compiled=True, compiles_itself=True, left_out=reason
        )


def _eager_and_compiled(problem: Problem, build: Build, matrices: int) -> Iterator[Peer]:
    """At its peak, the eager backward pass holds about seven N x N matrices per head, and the compiled one four."""
    yield Peer("eager", build, matmul=True, left_out=_against_dense(problem, 7 * matrices))
    yield Peer("compiled", build, compiled=True, matmul=True, left_out=_against_dense(problem, 4 * matrices))


def _sparse_peers(problem: Problem, gather: Build, pyg: Build) -> Iterator[Peer]:
    case = problem.case
    yield Peer("gather", gather, left_out=_against_gather(problem, 5))
    yield Peer("PyG", pyg, left_out=_missing("torch_geometric") or _against_gather(problem, 7))
    # On a CPU, compiling speeds a gather up only in bfloat16 and for narrow values. A new graph has new shapes.
    pays = problem.device.type == "cuda" or (case.dtype == "bfloat16" and case.op == "masked_attention")
    if pays and case.graphs == 1:
        yield Peer("compiled gather", gather, compiled=True, left_out=_against_gather(problem, 2))


def _against_dense(problem: Problem, matrices: int) -> str | None:
    all_pairs = problem.case.nodes**2
    if problem.pairs < _DENSE_FROM * all_pairs:
        return f"it would visit {all_pairs // problem.pairs} times the allowed pairs"
    return _too_large(problem, matrices * all_pairs)


def _against_gather(problem: Problem, copies: int) -> str | None:
    nodes = problem.case.nodes
    if nodes > _SMALL and problem.pairs > GATHER_UP_TO * nodes**2:
        return f"the mask allows {problem.pairs / nodes**2:.0%} of the pairs, where dense products are faster"
    return _too_large(problem, copies * problem.case.value_elements * problem.pairs // nodes)


def _too_large(problem: Problem, elements: int) -> str | None:
    needed = elements * (problem.dtype.itemsize if machine.multiplies(problem.dtype, problem.device) else 4)
    fits = needed <= _MEMORY_SHARE * machine.memory_bytes(problem.device)
    return None if fits else f"it would need about {needed / 1e9:.0f} GB"


def _missing(module: str) -> str | None:
    return None if importlib.util.find_spec(module) else f"{module} is not installed"


def _allowed(problem: Problem) -> Tensor | None:
    """The mask, causal order and padding together: (N,N), or with padding (B,S,1,N,N)."""
    case, length = problem.case, problem.length
    if not (case.mask or case.causal or case.present):
        return None
    everything = torch.ones((), dtype=torch.bool, device=problem.device).expand(length, length)
    allowed = everything if problem.mask is None else problem.mask.to_dense()
    allowed = allowed.tril() if case.causal else allowed
    if case.present:
        allowed = (allowed & problem.options["present"][:, :, None, None]).expand(*problem.d_out.shape[:2], 1, -1, -1)
    return allowed


def _in_float32(function: Callable[..., Tensor], dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda **inputs: function(**{name: x.float() for name, x in inputs.items()}).to(dtype)
