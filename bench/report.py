"""Everything that is generated from the raw results."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from bench import chart, gpu_grid, grid, results, tables, targets
from bench.jobs import ROOT, Job
from bench.markdown import fill, table
from bench.tables import BRIEF, MEMORY, MODEL, RATIOS, SHAPE, TIMES, Line, machines
from weaver.benchmarks.result import Result

PAGE, GRID_PAGE, CHART = "docs/performance.md", "docs/performance-grid.md", "docs/performance.png"
ORDER_FILE = "kernels/weaver_kernels/backends/measured.py"
ORDER_HEAD = "FASTER: tuple[tuple[str, str, bool, str, int, int, str], ...] = ("
CLEAR_WIN = 1.1  # against oneDNN


def write_docs(cpu_file: Path, gpu_file: Path, root: Path = ROOT) -> None:
    """Also prints the targets that are missed."""
    cpu, gpu = _read(cpu_file, grid.GRID), _read(gpu_file, gpu_grid.GRID)
    compared = [line for line in cpu if line.result.compared]
    ops = [line for line in compared if line.job.kind == "op"]
    headline = [line for line in ops if line.job.group == "headline"]
    close = [line for line in ops if line.result.ratio(onednn=True) < CLEAR_WIN]
    drop_ins = [line for line in compared if line.job.kind == "drop_in" and line.job.case.op == "multihead"]
    models = [line for line in compared if line.job.kind == "model" and line.job.case.task == "train"]
    parts = (
        ("README.md", "headline", _for_readme([line for line in headline if line.job.case in grid.IN_README])),
        (PAGE, "operators", f"{table(headline, {**BRIEF, **TIMES, **RATIOS, **MEMORY})}\n\n{_overall(ops)}"),
        (PAGE, "drop-ins", table(drop_ins, {**BRIEF, "batch": SHAPE["batch"], **RATIOS})),
        (PAGE, "models", table(models, {**MODEL, **TIMES, **RATIOS, **MEMORY})),
        (PAGE, "close", table(close, {**SHAPE, **RATIOS})),
        (GRID_PAGE, "cpu", tables.everything(cpu)),
        (GRID_PAGE, "gpu", tables.everything(gpu) if gpu else "Nothing has been measured on a GPU."),
        (ORDER_FILE, "order", _backend_order(gpu)),
    )
    for path, name, text in parts:
        if not fill(root / path, name, text):
            print(f"{path} has no markers for the {name} part")
    chart.draw(headline, machines(headline), root / CHART)

    aims = [(job.case.name, target) for job, result in cpu + gpu for target in targets.of(job, result)]
    print("".join(f"{name:<56}{target}\n" for name, target in aims if not target.met), end="")
    print(f"{sum(target.met for _, target in aims)} of {len(aims)} targets are met.")


def _read(path: Path, jobs: Sequence[Job]) -> list[Line]:
    """The jobs that have results, in their own order."""
    found = {row["name"]: Result.from_json(row) for row in results.read(path)}
    return [Line(job, found.pop(job.case.name)) for job in jobs if job.case.name in found]


def _for_readme(lines: Sequence[Line]) -> str:
    columns = {
        "forward + backward, float32": lambda line: f"{tables.in_words(line.job.case)}, {line.job.case.nodes:,} nodes",
        **RATIOS,
        "less memory": lambda line: f"{tables.memory_ratio(line.result):.1f}x",
    }
    return f"{table(lines, columns)}\n\nEach is against the fastest PyTorch form, on {machines(lines)}."


def _overall(lines: Sequence[Line]) -> str:
    ratios = [[result.ratio(onednn=onednn) for _, result in lines] for onednn in (False, True)]
    default, onednn = map(statistics.geometric_mean, ratios)
    means = f"the geometric mean is {default:.2f}x, or {onednn:.2f}x against oneDNN"
    return f"Measured on {machines(lines)}. Over all {len(lines)} operator cases,\n{means}."


def _backend_order(lines: Sequence[Line]) -> str:
    """The source of the table behind `auto`. It goes by the time without CUDA graphs, which is how most calls run."""
    entries = set()
    for job, result in lines:
        times = {name.split()[1]: c.eager_ms or c.ms for name, c in result.contenders.items() if "weaver " in name}
        if times.keys() >= {"triton", "cuda"}:
            case = job.case
            score = "softmax" if case.function == "masked_attention" else case.score
            nodes = case.steps if case.op == "attention_over_time" else case.nodes
            faster = min(("triton", "cuda"), key=times.__getitem__)
            entries.add(f"    {case.function, score, bool(case.mask), case.dtype, case.width, nodes, faster},\n")
    return ORDER_HEAD + "\n" * bool(entries) + "".join(sorted(entries)).replace("'", '"') + ")"
