"""The tables of docs/accuracy.md, and the README's headline, from the raw results."""

import statistics
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path

from bench.accuracy.trials import ABLATIONS, BENCHMARKS, MISSING_SHARES, REAL, SEEDS, SIMULATED, SMALL, VARIANTS, Trial
from bench.jobs import ROOT, Row
from bench.markdown import Columns, fill, table

ROWS = ("default", "single-pass", "no-statistics", "plain", "stid-short", "ieeaformer")
HORIZONS = (3, 6, 12)
BASELINES = {"kind_of_day_average": "average by time and kind of day", "last_value": "last value"}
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
    parts = {data: _scores(results, data) for data in BENCHMARKS}
    parts |= {"copies": _copies(results), "small": _small(results), "intervals": _intervals(results)}
    parts |= {"holidays": _holidays(results), "ablations": _ablations(results), "missing": _missing(results)}
    for name, text in (parts | {"machine": _machine(rows)}).items():
        fill(root / "docs" / "accuracy.md", name, text)
    fill(root / "README.md", "accuracy", _headline(results))


def _scores(results: Results, data: str) -> str:
    variants = {name: results.runs(data, name) for name in ROWS}
    lines: list[Row] = [
        {"model": VARIANTS[name][0], "runs": runs, "scores": [run["test"] for run in runs]}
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
        "epochs": of_runs(lambda runs: runs[0]["epochs"]),
        "parameters": of_runs(lambda runs: f"{runs[0]['parameters']:,}"),
        "CPU minutes": of_runs(_minutes),
    }
    return table(lines, columns)


def _copies(results: Results) -> str:
    def error(part: str) -> Callable[[list[Row]], str]:
        return lambda runs: _mean([run["copies"][part] for run in runs])

    titled = [(VARIANTS[name][0], results.runs("pems08", name)) for name in ROWS]
    lines = [{"title": title, "runs": runs} for title, runs in titled if runs and "copies" in runs[0]]
    columns: Columns = {
        "PEMS08 test MAE": lambda line: line["title"],
        "all targets": lambda line: _test_mae(line["runs"]),
        "copies": lambda line: error("on")(line["runs"]),
        "targets that are not copies": lambda line: error("off")(line["runs"]),
    }
    return table(lines, columns)


def _small(results: Results) -> str:
    def gain(line: Row) -> str:
        ours, theirs = ([run["test"]["mae"] for run in line[name]] for name in ("default", "stid"))
        return f"{1 - statistics.mean(ours) / statistics.mean(theirs):.1%}" if theirs else ""

    def baseline(name: str) -> Callable[[Row], str]:
        return lambda line: f"{line['default'][0]['baselines'][name]['mae']:.3f}"

    columns: Columns = {
        "test MAE": lambda line: line["title"],
        "Weaver": lambda line: _test_mae(line["default"], 3),
        "lowest to highest seed": lambda line: _range([run["test"]["mae"] for run in line["default"]]),
        "seeds": lambda line: len(line["default"]),
        "STID": lambda line: _test_mae(line["stid"], 3),
        "Weaver's gain": gain,
        **{title: baseline(name) for name, title in BASELINES.items()},
    }
    lines = [
        {"title": data.title, "default": runs, "stid": results.runs(name, "stid")}
        for name, data in SMALL.items()
        if (runs := results.runs(name, "default"))
    ]
    return table(lines, columns)


def _intervals(results: Results) -> str:
    columns: Columns = {
        "90% intervals": lambda line: line["title"],
        "coverage, lowest to highest step": lambda line: f"{min(line['coverage']):.1%} to {max(line['coverage']):.1%}",
        "in the most congested tenth of targets": lambda line: f"{line['congested_truth']:.1%}",
        "of forecasts": lambda line: f"{line['congested_forecast']:.1%}",
        "interval score": lambda line: f"{line['score']:.2f}",
        "gain over a fixed width": lambda line: f"{1 - line['score'] / line['fixed_by_step']:.0%}",
        "over one for each sensor": lambda line: f"{1 - line['score'] / line['fixed_by_sensor']:.0%}",
    }
    found = [(data.title, run) for name, data in REAL.items() for run in results.runs(name, "default", (0,))]
    return table([{"title": title, **run["intervals"]} for title, run in found], columns)


def _holidays(results: Results) -> str:
    columns: Columns = {
        "test MAE": lambda line: line["title"],
        "on holidays": lambda line: f"{line['on']:.2f}",
        "on other days": lambda line: f"{line['off']:.2f}",
        "ratio": lambda line: f"{line['on'] / line['off']:.2f}",
    }
    found = [(VARIANTS[name][0], run) for name in ("holidays", "no-holidays") for run in results.runs(SIMULATED, name)]
    return table([{"title": title, **run["holidays"]} for title, run in found], columns)


def _ablations(results: Results) -> str:
    columns: Columns = {
        "METR-LA, 500 steps": lambda line: line["title"],
        "validation MAE": lambda line: f"{line['validation']['mae']:.3f}",
        "parameters": lambda line: f"{line['parameters']:,}",
    }
    found = [(title, run) for name, (title, _) in ABLATIONS.items() for run in results.runs("metr-la", name)]
    return table([run | {"title": title} for title, run in found], columns)


def _missing(results: Results) -> str:
    lines: list[Row] = []
    for name, data in BENCHMARKS.items():
        for run in results.runs(name, "default", (0,)):
            whole = {"model": run["test"]["mae"], "last_value": run["baselines"]["last_value"]["mae"]}
            for key, title in (("model", "Weaver"), ("last_value", BASELINES["last_value"])):
                errors = {share: run["missing"][str(share)][key] for share in MISSING_SHARES}
                lines.append({"title": f"{data.title}, {title}", "errors": {0.0: whole[key], **errors}})

    def error(share: float) -> Callable[[Row], str]:
        return lambda line: f"{line['errors'][share]:.2f}"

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
    """The published models read no statistics of the training span, so they stand beside the run without any."""

    def best_published(data: str) -> str:
        name, scores = min(PUBLISHED[data].items(), key=lambda item: item[1]["mae"])
        return f"{scores['mae']:.2f} ({name})"

    lines = []
    for name, data in BENCHMARKS.items():
        runs, without = results.runs(name, "default"), results.runs(name, "no-statistics")
        if runs:
            lines.append([data.title, _test_mae(runs), _minutes(runs), _test_mae(without), best_published(name)])
        if runs and "copies" in runs[0]:
            ours, plain = (_mean([run["copies"]["off"] for run in some]) for some in (runs, without))
            lines.append([f"{data.title}, targets that are not copies of training data", ours, "", plain, ""])
    titles = ("test MAE over 12 steps", "Weaver", "CPU minutes", "without training-span statistics", "published")
    return table(lines, {title: itemgetter(index) for index, title in enumerate(titles)})


def _mean(values: list[float], digits: int = 2) -> str:
    return f"{statistics.mean(values):.{digits}f}" if values else ""


def _test_mae(runs: list[Row], digits: int = 2) -> str:
    return _mean([run["test"]["mae"] for run in runs], digits)


def _range(values: list[float]) -> str:
    return f"{min(values):.3f} to {max(values):.3f}" if len(values) > 1 else ""


def _minutes(runs: list[Row]) -> str:
    return f"{statistics.mean(run['cpu_seconds'] for run in runs) / 60:.1f}"
