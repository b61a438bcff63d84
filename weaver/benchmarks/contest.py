"""Contenders for one case: each is shown to compute the same thing, and then all are timed together."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from weaver.benchmarks import timing
from weaver.benchmarks.problem import Run, WrongResult

OURS, PEER, ONEDNN = "ours", "peer", "onednn"  # the sides
# The relative error, in the Euclidean norm, at which a peer computes something else. Peers round at every step.
AGREEMENT = {torch.float32: 2e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
_OUTSIDE_GRAPHS = ("KeOps",)  # it launches and waits where torch does not see it


class Contest:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.runs: dict[str, Run] = {}
        self.sides: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._expected: Sequence[Tensor] = ()

    def enter(self, name: str, side: str, run: Run, results: Sequence[Tensor] = ()) -> None:
        """Runs it once, to warm it up. Its results, or those given, must be those of the first to enter."""
        own = run()
        results = results or own
        self._expected = self._expected or results
        for position, (result, expected) in enumerate(zip(results, self._expected, strict=True)):
            error = float((result.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30))
            if not error <= AGREEMENT[self.dtype]:
                raise WrongResult(f"result {position} of {name} differs from Weaver's by {error:.1e}")
        self.runs[name], self.sides[name] = run, side

    def try_peer(self, name: str, side: str, make: Callable[[], Run]) -> None:
        """A peer that does not run here is left out. One that runs and disagrees fails the case."""
        try:
            self.enter(name, side, make())
        except WrongResult:
            raise
        except Exception as error:  # compilers and optional libraries raise all sorts
            self.left_out[name] = f"it failed: {one_line(error)}"

    def decide(self, seconds: float, *, memory: bool = True, graphs: bool = True) -> dict[str, Any]:
        """Every contender's figures, the best of each side, and the ratios. On a GPU, "ms" is under CUDA graphs."""
        self._expected = ()
        times = timing.race(self.runs, self.sides, self.device, seconds)
        if graphs and self.device.type == "cuda":
            replays = {name: timing.captured(run) for name, run in self.runs.items() if self._capturable(name)}
            replayed = timing.race(self.runs | replays, self.sides, self.device, seconds)
            times = {n: replayed[n] | {"eager_ms": times[n]["ms"], "captured": n in replays} for n in times}
        contenders = {name: {"side": self.sides[name], **figures} for name, figures in times.items()}
        row: dict[str, Any] = {"contenders": contenders, "left_out": self.left_out}
        for name in sorted(times, key=lambda name: times[name]["ms"]):
            row.setdefault(self.sides[name], name)
        for side in (OURS, PEER) if memory else ():
            if side in row:
                contenders[row[side]]["peak_mb"] = timing.peak_megabytes(self.runs[row[side]], self.device)
        for side in set(self.sides.values()) - {OURS}:
            row["ratio" if side == PEER else f"{side}_ratio"] = times[row[side]]["ms"] / times[row[OURS]]["ms"]
        return row

    def _capturable(self, name: str) -> bool:
        return self.sides[name] == OURS or (name not in _OUTSIDE_GRAPHS and timing.can_capture(self.runs[name]))


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:400]
