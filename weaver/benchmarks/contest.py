"""Contenders for one case: each is shown to compute the same thing, and then all are timed together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from weaver.benchmarks import machine, timing
from weaver.benchmarks.case import Effort
from weaver.benchmarks.problem import Run, WrongResult
from weaver.benchmarks.result import OURS, PEER, Contender, Result, one_line
from weaver.machine import keep_allocator_warm

# The relative error, in the Euclidean norm, at which a peer computes something else. Peers round at every step.
AGREEMENT = {torch.float32: 2e-4, torch.float16: 0.02, torch.bfloat16: 0.1}
_OUTSIDE_GRAPHS = ("KeOps",)  # it launches and waits where torch does not see it


class _Entry(NamedTuple):
    side: str
    run: Run
    onednn: bool


class Contest:
    def __init__(
        self, name: str, device: torch.device, dtype: torch.dtype, effort: Effort, *, random: bool = False
    ) -> None:
        """Contenders that are `random`, as under dropout, cannot be compared."""
        keep_allocator_warm()
        if effort.compile:
            torch.compiler.reset()  # earlier cases must not use up a function's recompilations
        self.device, self.dtype, self.effort, self.random = device, dtype, effort, random
        self.result = Result(name, machine.describe(device))
        self.entries: dict[str, _Entry] = {}
        self._expected: Sequence[Tensor] = ()

    def enter(self, name: str, side: str, run: Run, *, results: Sequence[Tensor] = (), matmul: bool = False) -> None:
        """Runs it once, to warm it up. Its results, or those given, must be those of the first to enter.

        One whose time goes into torch's `matmul` also enters with oneDNN behind that.
        """
        own = run()
        self._compare(name, results or own)
        self.entries[name] = _Entry(side, run, onednn=False)
        wanted = matmul and self.effort.details and not self.effort.warm
        if wanted and machine.can_switch_to_onednn(self.dtype, self.device):
            switched = machine.onednn_matmul()(run)
            switched()
            self.entries[f"{name}, oneDNN"] = _Entry(side, switched, onednn=True)

    def try_peer(self, name: str, make: Callable[[], Run], *, compiled: bool = False, matmul: bool = False) -> None:
        """A peer that does not run here is left out. One that runs and disagrees fails the case."""
        if name in self.effort.without or (compiled and not self.effort.compile):
            self.result.left_out[name] = "it was not asked for"
            return
        try:
            if compiled or not self.effort.warm:
                self.enter(name, PEER, make(), matmul=matmul)
        except WrongResult:
            raise
        except Exception as error:  # compilers and optional libraries raise all sorts
            self.result.left_out[name] = f"it failed: {one_line(error)}"

    def decide(self, *, graphs: bool = True) -> Result:
        """Times them all; on a GPU also as CUDA graphs, unless `graphs` is False."""
        self._expected = ()
        if self.effort.warm:
            return self.result
        runs: dict[str, timing.Call] = {name: entry.run for name, entry in self.entries.items()}
        sides = {name: (entry.side, entry.onednn) for name, entry in self.entries.items()}
        eager = times = timing.race(runs, sides, self.device, self.effort.seconds)
        if graphs and self.device.type == "cuda":
            replays = {name: timing.captured(run) for name, run in runs.items() if self._capturable(name)}
            times = timing.race(runs | replays, sides, self.device, self.effort.seconds)
        for name, (side, _, onednn) in self.entries.items():
            eager_ms = None if times is eager else eager[name].ms
            self.result.contenders[name] = Contender(side, *times[name], onednn, eager_ms)
        for name in filter(None, map(self.result.fastest, (OURS, PEER))) if self.effort.details else ():
            self.result.contenders[name].peak_mb = timing.peak_megabytes(runs[name], self.device)
        return self.result

    def _compare(self, name: str, results: Sequence[Tensor]) -> None:
        self._expected = self._expected or results
        for position, (result, expected) in enumerate(zip(results, self._expected, strict=True)):
            error = float((result.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30))
            if not self.random and not error <= AGREEMENT[self.dtype]:
                raise WrongResult(f"result {position} of {name} differs from Weaver's by {error:.1e}")

    def _capturable(self, name: str) -> bool:
        return name not in _OUTSIDE_GRAPHS and timing.can_capture(self.entries[name].run)
