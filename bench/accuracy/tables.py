"""The tables of docs/accuracy.md, and the README's headline, from the raw results."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.accuracy.trials import ABLATIONS, FILES, MISSING_SHARES, SEEDS, Trial
from bench.jobs import ROOT, Row
from bench.markdown import Columns, fill, table

DATA_NAMES = {"pems08": "PEMS08", "metr-la": "METR-LA"}
HORIZONS = (3, 6, 12)
BASELINES = {"time_of_day_average": "time-of-day average", "last_value": "last value"}
VARIANTS = {
    "default": "Weaver",
    "long": "Weaver with `--epochs 6`",
    "no-statistics": "Weaver without training-span statistics",
    "no-attention": "no attention",
    "softmax": "softmax scores",
    "cosine": "cosine scores",
    "no-dictionary": "no dictionary",
    "heads-1": "1 head",
    "heads-8": "8 heads",
    "no-graph": "every pair of nodes, no neighbour graph",
    "ieeaformer": "IEEAFormer, cut to about an hour of CPU",
}
PUBLISHED: dict[str, dict[str, Row]] = {  # test scores over 12 steps; docs/accuracy.md names the sources
    "pems08": {
        "Graph WaveNet": {"mae": 14.61},
        "STID": {"mae": 14.20},
        "STAEformer": {"mae": 13.55},
        "IEEAFormer": {"mae": 13.49, "rmse": 23.20, "mape": 8.89},
    },
    "metr-la": {"STID": {"mae": 3.11}, "Graph WaveNet": {"mae": 3.02}, "STAEformer": {"mae": 2.93}},
}


class Results:
    def __init__(self, rows: list[Row]) -> None:
        self.by_name = {row["name"]: row for row in rows}

    def runs(self, data: str, variant: str, seeds: Sequence[int] = SEEDS) -> list[Row]:
        names = (Trial(data, variant, seed).name for seed in seeds)
        return [self.by_name[name] for name in names if name in self.by_name]


def write_docs(rows: list[Row], root: Path = ROOT) -> None:
    results = Results(rows)
    parts = {data: _scores(results, data) for data in FILES}
    parts |= {"attention": _attention(results), "ablations": _ablations(results), "missing": _missing(results)}
    for name, text in (parts | {"machine": _machine(rows)}).items():
        fill(root / "docs" / "accuracy.md", name, text)
    fill(root / "README.md", "accuracy", _headline(results))


def _scores(results: Results, data: str) -> str:
    variants = {name: results.runs(data, name) for name in ("default", "long", "no-statistics", "ieeaformer")}
    lines: list[Row] = [
        {"model": VARIANTS[name], "runs": runs, "scores": [run["test"] for run in runs]}
        for name, runs in variants.items()
        if runs
    ]
    for run in variants["default"][:1]:
        lines += [{"model": title, "scores": [run["baselines"][name]]} for name, title in BASELINES.items()]
    lines += [{"model": f"{name}, *published*", "scores": [scores]} for name, scores in PUBLISHED[data].items()]

    def of_runs(cell: Callable[[list[Row]], object]) -> Callable[[Row], object]:
        return lambda line: cell(line["runs"]) if "runs" in line else ""

    def metric(name: str) -> Callable[[Row], str]:
        return lambda line: _mean([scores[name] for scores in line["scores"] if name in scores])

    def at_horizons(line: Row) -> str:
        steps = [scores["by_horizon"]["mae"] for scores in line["scores"] if "by_horizon" in scores]
        return " / ".join(_mean([mae[horizon - 1] for mae in steps]) for horizon in HORIZONS) if steps else ""

    columns: Columns = {
        "model": lambda line: line["model"],
        "MAE": metric("mae"),
        "lowest to highest seed": of_runs(lambda runs: _range([run["test"]["mae"] for run in runs])),
        "MAE at steps 3 / 6 / 12": at_horizons,
        "RMSE": metric("rmse"),
        "MAPE %": metric("mape"),
        "seeds": of_runs(len),
        "parameters": of_runs(lambda runs: f"{runs[0]['parameters']:,}"),
        "CPU minutes": of_runs(_minutes),
    }
    return table(lines, columns)


def _attention(results: Results) -> str:
    def errors(data: str, variant: str, part: str = "validation") -> list[float]:
        return [run[part]["mae"] for run in results.runs(data, variant)]

    def gain(data: str, part: str) -> str:
        with_it, without = (statistics.mean(errors(data, variant, part)) for variant in both)
        return f"{without - with_it:.3f}"

    def spread(data: str) -> str:
        return f"{max(max(errors(data, variant)) - min(errors(data, variant)) for variant in both):.3f}"

    both = "default", "no-attention"
    columns: Columns = {
        "data": lambda line: DATA_NAMES[line["data"]],
        "validation MAE by seed": lambda line: _listed(errors(line["data"], "default")),
        "without attention": lambda line: _listed(errors(line["data"], "no-attention")),
        "mean gain": lambda line: gain(line["data"], "validation"),
        "wider of the two ranges": lambda line: spread(line["data"]),
        "mean gain on test": lambda line: gain(line["data"], "test"),
    }
    return table([{"data": data} for data in FILES if all(errors(data, variant) for variant in both)], columns)


def _ablations(results: Results) -> str:
    def error(data: str, part: str) -> Callable[[Row], str]:
        return lambda line: _listed([run[part]["mae"] for run in results.runs(data, line["variant"], (0,))])

    columns = {f"{DATA_NAMES[data]} {part}": error(data, part) for data in FILES for part in ("validation", "test")}
    lines = [{"variant": variant} for variant in ABLATIONS]
    return table(lines, {"MAE": lambda line: VARIANTS[line["variant"]], **columns})


def _missing(results: Results) -> str:
    lines: list[Row] = []
    for data in FILES:
        for run in results.runs(data, "default", (0,)):
            scores = {0.0: run["test"] | {"baselines": run["baselines"]}}
            scores |= {share: run["missing"][str(share)] for share in MISSING_SHARES}
            last_value = {share: found["baselines"]["last_value"] for share, found in scores.items()}
            lines += [
                {"title": f"{DATA_NAMES[data]}, Weaver", "scores": scores},
                {"title": f"{DATA_NAMES[data]}, last value", "scores": last_value},
            ]

    def error(share: float) -> Callable[[Row], str]:
        return lambda line: _mean([line["scores"][share]["mae"]])

    shares = {f"{share:.0%} missing": error(share) for share in (0.0, *MISSING_SHARES)}
    return table(lines, {"test MAE": lambda line: line["title"], **shares})


def _machine(rows: list[Row]) -> str:
    def distinct(key: str) -> str:
        return ", ".join(sorted({str(row[key]) for row in rows}))

    return (
        f"- Hardware: {distinct('hardware')}; device: {distinct('device')}; threads per run: {distinct('threads')}\n"
        f"- torch {distinct('torch')}, training in {distinct('precision')}, on {distinct('date')}"
    )


def _headline(results: Results) -> str:
    def best_published(data: str) -> str:
        name, scores = min(PUBLISHED[data].items(), key=lambda item: item[1]["mae"])
        return f"{scores['mae']:.2f} ({name})"

    columns: Columns = {
        "test MAE over 12 steps": lambda line: DATA_NAMES[line["data"]],
        "Weaver, mean over seeds": lambda line: _mean([run["test"]["mae"] for run in line["runs"]]),
        "CPU minutes a run": lambda line: _minutes(line["runs"]),
        "without training-span statistics": lambda line: _mean([run["test"]["mae"] for run in line["without"]]),
        "published": lambda line: best_published(line["data"]),
    }
    lines = [
        {"data": data, "runs": runs, "without": results.runs(data, "no-statistics")}
        for data in FILES
        if (runs := results.runs(data, "default"))
    ]
    return table(lines, columns)


def _mean(values: list[float]) -> str:
    return f"{statistics.mean(values):.2f}" if values else ""


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.3f}" for value in values)


def _range(values: list[float]) -> str:
    return f"{min(values):.3f} to {max(values):.3f}" if len(values) > 1 else ""


def _minutes(runs: list[Row]) -> str:
    return f"{statistics.mean(run['cpu_seconds'] for run in runs) / 60:.1f}"
