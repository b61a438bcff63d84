"""One speed-up, measured in a couple of seconds."""

from typing import NamedTuple

import torch

from weaver.benchmarks.case import Case
from weaver.benchmarks.measure import Effort, measure
from weaver.benchmarks.problem import Problem
from weaver_kernels import backend_for


class Speedup(NamedTuple):
    case: Case
    backend: str
    milliseconds: float
    peer: str
    peer_milliseconds: float

    @property
    def ratio(self) -> float:
        return self.peer_milliseconds / self.milliseconds

    def __str__(self) -> str:
        return (
            f"Kronecker-Tanimoto attention at {self.case.nodes} sensors, {self.case.dtype}, forward and backward: "
            f"{self.milliseconds:.3g} ms on the {self.backend} backend, {self.ratio:.1f}x the speed of "
            f"{self.peer} PyTorch ({self.peer_milliseconds:.3g} ms)"
        )


def quick_speedup(device: torch.device | str = "cpu", *, nodes: int = 325, seconds: float = 1.0) -> Speedup:
    """The backend that `auto` takes, against eager PyTorch. Compiling the peer would take longer than the rest."""
    on_gpu = torch.device(device).type == "cuda"
    case = Case("kronecker_attention", nodes, batch=32 if on_gpu else 4, dtype="bfloat16" if on_gpu else "float32")
    problem = Problem(case, device)
    backend = backend_for(device, problem.dtype, nodes)
    row = measure(problem, Effort(seconds, compile=False, details=False, backends=(backend,)))
    ours, peer = (row["contenders"][row[side]]["ms"] for side in ("ours", "peer"))
    return Speedup(case, backend, ours, row["peer"], peer)
