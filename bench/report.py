"""Everything that is generated from the raw results."""

from pathlib import Path

from bench import chart, limits, tables
from bench.jobs import ROOT, Row
from bench.markdown import fill
from weaver.benchmarks.case import Case

CHART = "performance.png"
ORDER_FILE = "kernels/weaver_kernels/backends/measured.py"
ORDER_HEAD = "FASTER: tuple[tuple[str, str, bool, str, int, int, str], ...] = ("


def write_docs(cpu_rows: list[Row], gpu_rows: list[Row], root: Path = ROOT) -> None:
    performance = root / "docs" / "performance.md"
    cpu = tables.full_report(cpu_rows) or "No results have been recorded."
    if chart.draw(cpu_rows, performance.with_name(CHART)):
        cpu = f"![Time and peak memory against the number of nodes]({CHART})\n\n{cpu}"
    parts = (
        (performance, "cpu", cpu),
        (performance, "limits", limits.report(cpu_rows)),
        (performance, "gpu", tables.full_report(gpu_rows) or "Nothing has been measured on a GPU."),
        (root / "README.md", "headline", tables.headline(cpu_rows)),
        (root / ORDER_FILE, "order", backend_order(gpu_rows)),
    )
    for path, name, text in parts:
        found = fill(path, name, text)
        print(f"{path.relative_to(root)}: {'wrote' if found else 'has no markers for'} the {name} part")


def backend_order(rows: list[Row]) -> str:
    """The source of the table behind `auto`. It goes by the time without CUDA graphs, which is how most calls run."""
    lines = []
    for row in rows:
        times = {
            name: row.get("contenders", {}).get(f"weaver {name}", {}).get("eager_ms") for name in ("triton", "cuda")
        }
        if row["kind"] == "op" and all(times.values()):
            case = Case(**row["case"])
            nodes = case.steps if case.op == "attention_over_time" else case.nodes
            entry = *case.kernel, case.dtype, case.width, nodes, min(times, key=times.__getitem__)
            lines.append(f"    {entry},\n".replace("'", '"'))
    return ORDER_HEAD + "\n" * bool(lines) + "".join(sorted(set(lines))) + ")"
