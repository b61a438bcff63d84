"""The CPU library on processors other than this one, and under AddressSanitizer."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from weaver_kernels.backends.native import LIBRARY_FOLDER

SOURCES = Path(__file__).parents[2] / "csrc"
DRIVER = Path(__file__).with_name("driver.cpp")
LIBRARY = LIBRARY_FOLDER / "libweaver_cpu.so"

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="starts from an x86-64 build")


def require(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {missing}")


def printed_by(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(compiler, program, *arguments):
    printed_by(compiler, "-std=c++17", "-O1", "-fopenmp", f"-I{SOURCES}", DRIVER, *arguments, "-o", program)
    return program


def one_level(entry):
    return *SOURCES.glob("cpu/*.cpp"), f"-DWEAVER_LEVEL_ENTRY={entry}"


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build("c++", tmp_path_factory.mktemp("native") / "driver", LIBRARY, f"-Wl,-rpath,{LIBRARY_FOLDER}")


def assert_agrees(printed, driver, level):
    found, native = (np.array(text.split(), float) for text in (printed, printed_by(driver)))
    assert found[0] == level
    assert len(found) == 1 + 8 * 52
    np.testing.assert_allclose(found[1:], native[1:], rtol=2**-7, equal_nan=False)  # the levels round bfloat16 apart


@pytest.mark.parametrize(("processor", "level"), [("qemu64", 0), ("Haswell", 1)])
def test_no_newer_instruction_on_an_older_processor(driver, processor, level):
    require("qemu-x86_64")
    assert_agrees(printed_by("qemu-x86_64", "-cpu", processor, driver), driver, level)


def test_aarch64(driver, tmp_path):
    require("aarch64-linux-gnu-g++", "qemu-aarch64")
    program = build("aarch64-linux-gnu-g++", tmp_path / "driver", *one_level("weaver_run_baseline"))
    assert_agrees(printed_by("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program), driver, 0)


def test_no_access_outside_a_tensor(driver, tmp_path):
    require("g++")
    program = build("g++", tmp_path / "driver", *one_level("weaver_run_baseline"), "-fsanitize=address")
    assert_agrees(printed_by(program), driver, 0)


def test_the_library_links_nothing_of_torch_or_python():
    require("readelf")
    needed = [line for line in printed_by("readelf", "-d", LIBRARY).splitlines() if "NEEDED" in line]
    assert any("libgomp.so.1" in line for line in needed)
    assert not any(name in line for line in needed for name in ("torch", "c10", "python"))
