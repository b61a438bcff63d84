"""Every run behind docs/accuracy.md, and the tables that need it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bench.jobs import ROOT, data_folder
from weaver.data import Series, simulate_traffic, write_forecast


class Data(NamedTuple):
    title: str
    file: str  # in the folder of public data
    flags: tuple[str, ...] = ()
    speeds: bool = False  # congestion is a low reading; otherwise a high one


BENCHMARKS = {
    "metr-la": Data("METR-LA", "METR-LA/metr-la.h5", ("--preset", "metr-la"), speeds=True),
    "pems08": Data("PEMS08", "PEMS08/PEMS08.npz", ("--preset", "pems08")),
}
SMALL = {
    "bay": Data("speed, 26 sensors", "as-saved/pems-bay-march.csv", speeds=True),
    "counts": Data("counts, 22 sensors", "as-saved/long-counts.parquet"),
    **{
        name: Data(f"{name}, 3 sensors", "as-saved/per-detector", ("--measure", name), speeds=name == "speed")
        for name in ("speed", "volume", "occupancy")
    },
}
REAL = BENCHMARKS | SMALL
SIMULATED = "simulated"
PEMS08_GRAPH = "PEMS08/PEMS08.csv"
SEEDS = (0, 1, 2)
MISSING_SHARES = (0.1, 0.3, 0.5)

SHORT = ("--epochs", "1", "--max-batches", "500", "--no-test")
ABLATIONS = {  # the title, and the flags
    "short": ("Weaver", ()),
    "short-no-regions": ("no regions", ("--set", "regions=0")),
    "short-single-pass": ("the single pass, `--rounds 0`", ("--rounds", "0")),
    "short-no-attention": ("no attention at all", ("--no-attention",)),
    "short-no-shortcut": ("no shortcut", ("--set", "shortcut=false")),
    "short-no-dictionary": ("no dictionary", ("--no-dictionary",)),
    "short-softmax": ("softmax scores in the pass", ("--score", "softmax")),
    "short-cosine": ("cosine scores in the pass", ("--score", "cosine")),
}
VARIANTS = {
    "default": ("Weaver", ()),
    "single-pass": ("Weaver with the paper's single pass, `--rounds 0`", ("--rounds", "0")),
    "no-statistics": ("Weaver without training-span statistics", ("--no-profile", "--graph", "none")),
    "plain": ("Weaver without them, and with `--rounds 0`", ("--no-profile", "--graph", "none", "--rounds", "0")),
    "ieeaformer": (
        "IEEAFormer, cut to about an hour of CPU",
        ("--config", str(ROOT / "configs" / "ieeaformer-pems08-hour.toml"), "--set", "bounded=false"),
    ),
    "stid": ("STID, trained here", ("--model", "stid")),
    "stid-short": ("STID, trained here for 10 epochs", ("--model", "stid", "--epochs", "10")),
    "holidays": ("with `--holidays`", ()),
    "no-holidays": ("without", ()),
    **{name: (title, (*SHORT, *flags)) for name, (title, flags) in ABLATIONS.items()},
}


def traffic_with_holidays() -> Series:
    return simulate_traffic(sensors=16, days=70, holidays=8)[0]  # ten would all be Wednesdays


@dataclass(frozen=True)
class Trial:
    data: str
    variant: str
    seed: int = 0

    @property
    def name(self) -> str:
        return f"{self.data}-{self.variant}-seed{self.seed}"

    @property
    def module(self) -> str:
        return "bench.accuracy.stid" if self.variant.startswith("stid") else "weaver"

    def arguments(self, runs: Path) -> list[str]:
        """Those of `weaver train`. Simulated data is written into the folder `runs`."""
        source = self._simulated(runs) if self.data == SIMULATED else self._real()
        return [*source, "--seed", str(self.seed), *VARIANTS[self.variant][1]]

    def _real(self) -> list[str]:
        data = REAL[self.data]
        path = data_folder() / data.file
        if self.data in BENCHMARKS and not path.exists():
            return [self.data]  # a download
        graph = ["--graph", str(data_folder() / PEMS08_GRAPH)] if self.variant == "ieeaformer" else []
        return [str(path), *data.flags, *graph]

    def _simulated(self, runs: Path) -> list[str]:
        series, path = traffic_with_holidays(), runs / f"{self.name}.csv"
        assert series.holidays is not None
        write_forecast(path, series.values, series.sensors, series.times)
        return [str(path), *(["--holidays", ",".join(series.holidays.dates)] if self.variant == "holidays" else [])]


def _each(data: dict[str, Data], variant: str, seeds: tuple[int, ...] = (0,)) -> list[Trial]:
    return [Trial(name, variant, seed) for seed in seeds for name in data]


TABLES = {
    "scores": _each(BENCHMARKS, "default", SEEDS)
    + _each(BENCHMARKS, "single-pass")
    + _each(BENCHMARKS, "no-statistics", SEEDS)
    + _each(BENCHMARKS, "stid-short")
    + [Trial("pems08", "plain")],
    "small": _each(SMALL, "default", SEEDS) + _each(SMALL, "stid"),
    "holidays": [Trial(SIMULATED, "holidays"), Trial(SIMULATED, "no-holidays")],
    "ablations": [Trial("metr-la", variant) for variant in ABLATIONS],
    "ieeaformer": [Trial("pems08", "ieeaformer")],
}
