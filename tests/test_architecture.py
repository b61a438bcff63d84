"""Each folder imports only what docs/architecture.md allows it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| `(\w+/\w+)` \|.*\|(.*)\|$", (ROOT / "docs" / "architecture.md").read_text("utf-8"), re.M)
FOLDERS = {path.parent.name for path in ROOT.glob("weaver/*/__init__.py")} | {"weaver_kernels"}


def test_the_table_lists_every_folder():
    assert {Path(folder).name for folder, _ in ROWS} == FOLDERS


@pytest.mark.parametrize(("folder", "allowed"), ROWS, ids=[folder for folder, _ in ROWS])
def test_a_folder_imports_only_what_it_may(folder, allowed):
    source = "\n".join(path.read_text("utf-8") for path in (ROOT / folder).rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from|import) (?:weaver\.| *weaver import )?(\w+)", source, re.M))
    assert imported & FOLDERS <= {Path(folder).name, *re.findall(r"`(\w+)`", allowed)}
    if folder.startswith("kernels"):
        assert not re.search(r"^ *(from|import) weaver\b", source, re.M)
