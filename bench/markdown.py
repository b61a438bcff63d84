"""Tables, and the marked parts of files that they are written into."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

Line = TypeVar("Line")
Columns = Mapping[str, Callable[[Line], object]]


def table(rows: Sequence[Line], columns: Columns[Line]) -> str:
    """Without the columns that would be empty."""
    cells = {title: [str(cell(row)) for row in rows] for title, cell in columns.items()}
    lines = zip(*([title, "---", *texts] for title, texts in cells.items() if any(texts)), strict=True)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def fill(path: Path, name: str, text: str) -> bool:
    """Replaces the lines between those that hold `<generated NAME>` and `</generated NAME>`, if there are such."""
    pattern = re.compile(rf"(<generated {name}>[^\n]*\n).*?(^[^\n]*</generated {name}>)", re.DOTALL | re.MULTILINE)
    old = path.read_text(encoding="utf-8") if path.exists() else ""
    new, found = pattern.subn(lambda match: f"{match[1]}{text}\n{match[2]}", old)
    if found:
        path.write_text(new, encoding="utf-8")
    return bool(found)
