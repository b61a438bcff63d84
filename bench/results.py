"""Raw results: one JSON object a line, and one line a case."""

import datetime
import functools
import json
import subprocess
from pathlib import Path

from bench.jobs import ROOT, Row

FOLDER = ROOT / "bench" / "results"


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()] if path.exists() else []


def store(path: Path, row: Row) -> None:
    """Appends the row, in place of any of the same name. A case that did not run keeps its earlier figures."""
    rows = read(path)
    if "skipped" in row and any(old["name"] == row["name"] and "skipped" not in old for old in rows):
        return
    stamp = {"date": datetime.date.today().isoformat(), "commit": _commit()}
    rows = [old for old in rows if old["name"] != row["name"]] + [row | stamp]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
    partial.replace(path)


@functools.cache
def _commit() -> str | None:
    if not (ROOT / ".git").exists():
        return None
    command = "git describe --always --dirty --exclude='*'"  # through a shell, so that a missing git gives no text
    return subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
