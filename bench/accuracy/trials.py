"""Every run behind docs/accuracy.md, and the tables that need it."""

from dataclasses import dataclass

from bench.jobs import ROOT, data_folder

FILES = {"pems08": "PEMS08/PEMS08.npz", "metr-la": "METR-LA/metr-la.h5"}
PEMS08_GRAPH = "PEMS08/PEMS08.csv"
SEEDS = (0, 1, 2)
MISSING_SHARES = (0.1, 0.3, 0.5)
FLAGS = {
    "default": (),
    "no-statistics": ("--no-profile", "--graph", "none"),
    "long": ("--epochs", "6"),
    "no-attention": ("--no-attention",),
    "softmax": ("--score", "softmax"),
    "cosine": ("--score", "cosine"),
    "no-dictionary": ("--no-dictionary",),
    "no-graph": ("--graph", "none"),
    "heads-1": ("--heads", "1"),
    "heads-8": ("--heads", "8"),
    "ieeaformer": ("--config", str(ROOT / "configs" / "ieeaformer-pems08-hour.toml")),
}


@dataclass(frozen=True)
class Trial:
    data: str
    variant: str
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.data}-{self.variant}-seed{self.seed}"

    @property
    def missing(self) -> tuple[float, ...]:
        return MISSING_SHARES if (self.variant, self.seed) == ("default", 0) else ()

    def arguments(self) -> list[str]:
        """Those of `weaver train`. Data that is not in the folder of public data is downloaded."""
        path = data_folder() / FILES[self.data]
        source = [str(path), "--preset", self.data] if path.exists() else [self.data]
        if self.variant == "ieeaformer" and path.exists():
            source += ["--graph", str(data_folder() / PEMS08_GRAPH)]
        return [*source, "--seed", str(self.seed), *FLAGS[self.variant]]


def _on_both(variants: tuple[str, ...], seeds: tuple[int, ...] = (0,)) -> list[Trial]:
    return [Trial(data, variant, seed) for data in FILES for variant in variants for seed in seeds]


ABLATIONS = ("default", "no-attention", "softmax", "cosine", "no-dictionary", "heads-1", "heads-8", "no-graph")
TABLES = {
    "scores": _on_both(("default",), SEEDS) + _on_both(("no-statistics",)) + [Trial("metr-la", "long")],
    "attention": _on_both(("default", "no-attention"), SEEDS),
    "ablations": _on_both(ABLATIONS),
    "missing": _on_both(("default",)),
    "ieeaformer": [Trial("pems08", "ieeaformer")],
}
