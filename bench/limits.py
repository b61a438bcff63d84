"""For each operator case that misses its target, the time that the target allows beside the measured limits."""

from bench.jobs import Row
from bench.markdown import Columns, table
from bench.targets import targets_of, wanted_ratio


def report(rows: list[Row]) -> str:
    """All as shares of Weaver's time in the same race, since the machine's speed drifts between races."""
    limits = {row["name"].removeprefix("limit-"): row["limits"] for row in rows if "limits" in row}
    missed = [row for row in rows if row["kind"] == "op" and "ratio" in row and not targets_of(row)[0].met]

    def share(row: Row, limit: str) -> str:
        times = limits.get(row["name"], {})
        return f"{times[limit]['ms'] / times['weaver']['ms']:.0%}" if limit in times else ""

    columns: Columns = {
        "case": lambda row: f"`{row['name']}`",
        "the target allows": lambda row: f"{row['ratio'] / wanted_ratio(row):.0%}",
        "products at the GEMM rate": lambda row: f"{row['share']['gemm']:.0%}",
        "products at their own shapes": lambda row: share(row, "products"),
        "traffic": lambda row: share(row, "traffic"),
    }
    missed.sort(key=lambda row: (row["case"]["op"], row["case"]["dtype"] != "float32", row["case"]["nodes"]))
    return table(missed, columns) if missed else "Every operator case meets its target."
