"""What a measurement gives, and its text for the terminal. Imports no torch."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

OURS, PEER = "ours", "peer"  # the sides


class Timing(NamedTuple):
    ms: float  # the median
    spread: float  # the median deviation, as a share of the median
    samples: int


@dataclass
class Contender:
    side: str
    ms: float  # as a CUDA graph, if `eager_ms` is given
    spread: float
    samples: int
    onednn: bool = False  # its float32 matrix products ran on oneDNN in place of torch's default
    eager_ms: float | None = None
    peak_mb: float | None = None


@dataclass
class Result:
    name: str
    machine: str = ""
    contenders: dict[str, Contender] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reasons
    pairs: int | None = None  # of nodes, that the mask allows
    share: dict[str, float] = field(default_factory=dict)  # of the machine's "gemm" and "copy" rates
    note: str = ""
    error: str = ""
    skipped: str = ""
    date: str = ""
    commit: str | None = None

    def fastest(self, side: str, *, onednn: bool = False) -> str | None:
        """With `onednn`, of the contenders on either library of matrix products."""
        times = {name: c.ms for name, c in self.contenders.items() if c.side == side and (onednn or not c.onednn)}
        return min(times, key=times.__getitem__, default=None)

    def best(self, side: str, *, onednn: bool = False) -> Contender:
        return self.contenders[self.fastest(side, onednn=onednn) or side]

    @property
    def compared(self) -> bool:
        return {contender.side for contender in self.contenders.values()} == {OURS, PEER}

    def ratio(self, *, onednn: bool = False) -> float:
        """The fastest peer's time over Weaver's."""
        return self.best(PEER, onednn=onednn).ms / self.best(OURS, onednn=onednn).ms

    def eager_ratio(self) -> float | None:
        """The same without CUDA graphs, where `ratio` is with them."""
        if self.best(OURS).eager_ms is None:
            return None
        ours, peer = (min(c.eager_ms or c.ms for c in self.contenders.values() if c.side == s) for s in (OURS, PEER))
        return peer / ours

    def to_json(self) -> dict[str, Any]:
        """Without the fields that are empty."""
        return asdict(self, dict_factory=lambda fields: {name: x for name, x in fields if x or type(x) is float})

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        result = cls(**row)
        result.contenders = {name: Contender(**figures) for name, figures in row.get("contenders", {}).items()}
        return result

    def __str__(self) -> str:
        lines = []
        for name, c in sorted(self.contenders.items(), key=lambda item: item[1].ms):
            extras = [f"±{c.spread:.0%} of {c.samples}" if c.samples > 1 else "once"]
            extras += [f"{figure(c.eager_ms)} ms without a CUDA graph"] if c.eager_ms else []
            extras += [f"peak {figure(c.peak_mb)} MB"] if c.peak_mb else []
            lines.append(f"{name:<28}{figure(c.ms):>9} ms   {', '.join(extras)}")
        lines += [f"{name:<28}left out: {reason}" for name, reason in self.left_out.items()]
        if self.compared:
            lines.append(f"Weaver runs at {self.ratio():.2f}x the speed of the fastest peer ({self.fastest(PEER)}).")
        if self.compared and any(contender.onednn for contender in self.contenders.values()):
            lines.append(f"With torch's matrix products on oneDNN, it is {self.ratio(onednn=True):.2f}x.")
        if self.share:
            gemm, copy = self.share["gemm"], self.share["copy"]
            lines.append(f"It reaches {gemm:.0%} of this machine's GEMM rate and {copy:.0%} of its copy rate.")
        lines += [f"{what}: {text}" for what in ("note", "error", "skipped") if (text := getattr(self, what))]
        return "\n  ".join([self.name, *lines])


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:400]
