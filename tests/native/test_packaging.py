"""What the package declares, and wheels built from its sdist and run from another folder."""

import ast
import importlib.metadata
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from weaver_kernels.backends import native

ROOT = Path(__file__).parents[2]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = DECLARED["project"]["optional-dependencies"]
RUNTIME = DECLARED["project"]["dependencies"] + EXTRAS["train"]
NO_NVCC = {"CUDACXX": "/nonexistent/nvcc", "CUDA_HOME": "/nonexistent"}
PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "lightning", "matplotlib", "scipy", "h5py"]))  # as without the train extra
import torch, weaver, weaver.cli, weaver_kernels
weaver.nn.KroneckerAttention(8, 2)(torch.randn(1, 3, 5, 8)).sum().backward()
print(weaver_kernels.__file__, weaver_kernels.backend_for("cpu", torch.float32), weaver.models.Weaver.name)
sys.argv[1:] = ["info"]
weaver.cli.main()
"""


def python(*arguments, cwd, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    python("-m", "build", "--sdist", "--outdir", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


def build_and_run(sdist, folder, *options, **environment):
    python("-m", "pip", "wheel", "--no-deps", "--no-cache-dir", *options, sdist, cwd=folder, **environment)
    (wheel,) = folder.glob("weaver_attention-*-py3-none-*.whl")
    assert not wheel.name.endswith("-any.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    assert {path.name for path in (folder / "site").glob("[!.]*") if not path.suffix} == {"weaver", "weaver_kernels"}
    printed = python("-c", PROGRAM, cwd=folder, PYTHONPATH=str(folder / "site"))
    location, backend, _ = printed.splitlines()[0].rsplit(maxsplit=2)
    assert Path(location).is_relative_to(folder)
    return backend, printed


@pytest.mark.skipif(not os.environ.get("CI"), reason="only CI must have nvcc")
@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_both_libraries_were_built(name):
    loaded = native.load_library(name)
    assert not isinstance(loaded, str), loaded


def test_the_sdist_holds_every_native_source(sdist):
    with tarfile.open(sdist) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    assert {str(path.relative_to(ROOT)) for path in (ROOT / "csrc").rglob("*")} <= packed


def test_building_needs_no_torch():
    assert not any("torch" in requirement for requirement in DECLARED["build-system"]["requires"])


def test_each_runtime_dependency_has_the_lower_bound_that_ci_installs():
    assert [requirement for requirement in RUNTIME if not re.fullmatch(r"[\w-]+>=[\d.]+", requirement)] == []


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "importorskip":
            yield node.args[0].value


@pytest.mark.parametrize(("folder", "extras"), [("kernels", []), ("weaver", ["bench"]), ("tests", ["dev"])])
def test_whatever_is_imported_is_declared(folder, extras):
    declared = {distribution(each) for each in sum((EXTRAS[extra] for extra in extras), RUNTIME)}
    declared |= {"triton"}  # torch brings the one that it needs
    modules = {name.partition(".")[0] for path in (ROOT / folder).rglob("*.py") for name in imported_modules(path)}
    providers = importlib.metadata.packages_distributions()
    foreign = modules - sys.stdlib_module_names - {"weaver_kernels", *(path.name for path in ROOT.iterdir())}
    assert {name for name in foreign if declared.isdisjoint(map(distribution, providers.get(name, [name])))} == set()


def test_without_nvcc_the_cpu_kernels_are_installed(sdist, tmp_path):
    backend, info = build_and_run(sdist, tmp_path, **NO_NVCC)
    assert backend == "cpu"
    assert "nvcc was not found" in info


def test_without_a_compiler_the_torch_backend_remains(sdist, tmp_path):
    backend, info = build_and_run(sdist, tmp_path, CXX="/nonexistent/c++", **NO_NVCC)
    assert backend == "torch"
    assert "no working compiler" in info


def test_without_cmake_the_torch_backend_remains(sdist, tmp_path):
    """An isolated build would fetch cmake."""
    backend, info = build_and_run(sdist, tmp_path, "--no-build-isolation", PATH=str(tmp_path))
    assert backend == "torch"
    assert "cmake was not found" in info
