"""Builds the native libraries with CMake. They link nothing of torch or Python, so one wheel serves every version."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent


def find_nvcc() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which(os.environ.get("CUDACXX", "nvcc")) or shutil.which("nvcc", path=toolkit / "bin")


def build_library(name: str, folder: Path, *options: str) -> str | None:
    """Puts libweaver_<name>.so in the folder, or returns the reason why it could not."""
    if missing := [tool for tool in ("cmake", "ninja") if not shutil.which(tool)]:
        return f"{missing[0]} was not found"
    with tempfile.TemporaryDirectory() as scratch:
        configure = ["-S", str(ROOT / "csrc" / name), "-B", scratch, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release"]
        for failure, arguments in (
            ("CMake found no working compiler", [*configure, *options]),
            ("it did not compile", ["--build", scratch]),
        ):
            if subprocess.run(["cmake", *arguments], check=False).returncode:
                return f"{failure}; `pip install -v` shows the log"
        shutil.copy(Path(scratch, f"libweaver_{name}.so"), folder)
    return None


class BuildLibraries(build_ext):
    """A library that cannot be built leaves a note for `weaver info`, and the install goes on without it."""

    def run(self) -> None:
        folder = Path(ROOT / "kernels" if self.inplace else self.build_lib, "weaver_kernels", "lib")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        nvcc = find_nvcc()
        failures = {
            "cpu": build_library("cpu", folder),
            "cuda": build_library("cuda", folder, f"-DCMAKE_CUDA_COMPILER={nvcc}") if nvcc else "nvcc was not found",
        }
        for name, failure in failures.items():
            if failure:
                print(f"weaver: no {name} library: {failure}", file=sys.stderr)
                (folder / f"{name}.txt").write_text(failure)


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    ext_modules=[Extension("weaver_kernels.lib.libweaver", sources=[], optional=True)],  # marks a platform wheel
    cmdclass={"build_ext": BuildLibraries, "bdist_wheel": AnyPythonWheel},
)
