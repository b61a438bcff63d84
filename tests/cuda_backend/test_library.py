"""The library that nvcc built, read without running its kernels."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from weaver_kernels.backends import native

LIBRARY = native.LIBRARY_FOLDER / "libweaver_cuda.so"
KERNELS = {"prepare_operands", "apply_scores", "write_scores", "attention_gradients", "score_gradients"}
KERNELS |= {"value_gradients", "factor_gradients", "gather_neighbours"}

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="the CUDA library was not built")


def read_with(program, *options):
    triton = importlib.util.find_spec("triton")  # its wheel carries cuobjdump, which some toolkits lack
    found = shutil.which(program) or (
        triton and shutil.which(program, path=Path(triton.origin).parent / "backends" / "nvidia" / "bin")
    )
    if not found:
        pytest.skip(f"no {program}")
    return subprocess.run([found, *options, LIBRARY], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_no_kernel_spills_registers(architecture):
    report = read_with("cuobjdump", "--dump-resource-usage", "--gpu-architecture", architecture)
    usage = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", report)
    assert {kernel for kernel in KERNELS if any(kernel in name for name, *_ in usage)} == KERNELS
    assert [name for name, stack, local in usage if int(stack) or int(local)] == []


def test_later_cards_get_ptx_that_uses_tensor_cores_for_16_bit_types_only():
    entries = read_with("cuobjdump", "--dump-ptx").split(".entry ")[1:]
    dense = [entry for entry in entries if re.match(r"\S*(_scores|_operands|(?<!factor)_gradients)I", entry)]
    assert len(dense) == 18
    assert all(("mma.sync" in entry) == ("Float16" in entry.split("(")[0]) for entry in dense)
    assert not any(re.search(r"\s(atom|red)\.(global|shared|add)", entry) for entry in entries)


def test_it_exports_only_its_c_interface():
    exported = {line.split()[-1] for line in read_with("nm", "--dynamic", "--defined-only").splitlines()}
    functions = "cuda_runtime_version", "cuda_try_device", "cuda_schedule", "cuda_run", "interface_bytes"
    assert exported == {f"weaver_{name}" for name in functions}


def test_it_needs_nothing_of_torch_python_or_a_cuda_install():
    needed = re.findall(r"NEEDED.*\[(.+)\]", read_with("readelf", "--dynamic"))
    assert needed
    assert [name for name in needed if re.search("torch|c10|python|cuda", name)] == []
