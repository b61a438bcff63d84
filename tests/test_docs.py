"""Every `python` and `bash` block of the manual runs: a page's blocks in order, in one namespace and scratch folder."""

import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from weaver import machine
from weaver.cli import main
from weaver.data import simulate_traffic, write_forecast

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?P<skip> *<!-- not run: \S.*?-->\n+)? *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```$", re.M)
UNRUN_LANGUAGES = ("sh", "shell", "console", "py", "pycon")  # code under these names would escape the test
SHELL_SYNTAX = re.compile(r"[|&;<>$`*~]")
INSTALLS = re.compile(r"^\s*(make|pip|git|curl|wget|uv|sudo|python3? -m pip)\b", re.M)


class Block(NamedTuple):
    line: int  # of the opening fence
    language: str
    code: str


def blocks_to_run(text):
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start("code"))
        assert found["language"] not in UNRUN_LANGUAGES, f"line {line}: call the block python, bash or text"
        if found["language"] in ("python", "bash") and not found["skip"]:
            yield Block(line, found["language"], textwrap.dedent(found["code"]))


def run_bash(code):
    assert not INSTALLS.search(code), "put <!-- not run: REASON --> before a block that installs or downloads"
    commands = [words for line in code.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]
    if all(words[0] == "weaver" and not SHELL_SYNTAX.search(" ".join(words)) for words in commands):
        for words in commands:  # in this process, which has torch loaded already
            try:
                status = main(words[1:])
            except SystemExit as stop:
                status = stop.code
            assert not status, shlex.join(words)
        return
    python = shlex.quote(sys.executable)
    names = f'python() {{ {python} "$@"; }}; python3() {{ python "$@"; }}; weaver() {{ python -m weaver "$@"; }}\n'
    path = os.pathsep.join([str(ROOT), str(ROOT / "kernels")])
    subprocess.run(["bash", "-euo", "pipefail", "-c", names + code], check=True, env=os.environ | {"PYTHONPATH": path})


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder with `export.csv`: speeds at 8 sensors, R1-1 to R1-8, every five minutes for a week from 2024-04-01."""
    series, _ = simulate_traffic(sensors=8, days=7)
    write_forecast(tmp_path / "export.csv", series.values, series.sensors, series.times)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(machine, "keep_allocator_warm", lambda: None)  # it would outlast the test
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: pytest.fail("this block needs a download"))
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_pages_code_runs(page, scratch, monkeypatch):
    module = types.ModuleType("page")  # dataclasses and pickle look a class's module up by name
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for line, language, code in blocks_to_run(page.read_text(encoding="utf-8")):
        print(f"--- {page.name}, line {line}")
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), vars(module))  # tracebacks then show the page's lines
        else:
            run_bash(code)


def test_only_marked_blocks_are_left_out():
    lines = [
        "```text",
        "a",
        "```",
        "<!-- not run: a GPU -->",
        "```python",
        "b",
        "```",
        "- c",
        "  ```bash",
        "  d",
        "  ```",
    ]
    assert list(blocks_to_run("\n".join(lines))) == [Block(9, "bash", "d\n")]


@pytest.mark.parametrize("code", ["weaver inspect absent.csv", "weaver --no-such-flag", "false\ntrue"])
def test_a_failing_command_fails_its_page(code, scratch):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        run_bash(code)
