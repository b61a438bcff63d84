"""The kernels compile for each GPU and fit its shared memory. WEAVER_COMPILE_ALL=1 takes every entry of the table."""

import itertools
import os
import re

import pytest
from torch.utils._pytree import tree_leaves

from tests.triton_backend.compiling import (
    DTYPES,
    SHARED_BYTES,
    Case,
    configuration_of,
    kernels,
    main_loops,
    schedules,
    usage,
)
from weaver_kernels.backends.triton.launch import Kernel

EVERYTHING = os.environ.get("WEAVER_COMPILE_ALL") == "1"
KRONECKER = Case("bfloat16", 16, 16, steps=12, score="tanimoto")
ADDITIONS = "bias+present+causal+dropout+weights"
MAIN = [
    KRONECKER,
    KRONECKER._replace(pairs="edges"),
    Case("bfloat16", 38, 38, pairs="edges", extras="bias"),
    Case("bfloat16", 38, 38, pairs="bits"),
    Case("bfloat16", 38, 38, nodes=12, extras="causal+dropout"),
    Case("bfloat16", 16, 0),
]
FAMILIES = [{"pairs": "bits"}, {"pairs": "edges", "nodes": 2000}, {"extras": "bias"}, {"nodes": 16}, {"nodes": 32}]
WIDTHS = (16, 32, 48, 64, 96, 128, 192, 256)


def table_entries(precision, architecture):
    """For each choice of tiles, the widest rows that get it and the deepest."""
    sharing = {}
    for how, depth, width in itertools.product(FAMILIES, WIDTHS, (0, *WIDTHS)):
        if width or "nodes" in how or "extras" in how:
            case = (
                Case(precision, depth, width, **how)
                if width
                else Case(precision, depth, 0, nodes=how.get("nodes", 207))
            )
            stage = configuration_of(case, architecture).space
            sharing.setdefault((stage.family, case.extras, not width, stage.planes, stage.forward), []).append(case)
    widest = {max(cases, key=lambda case: (case.depth + case.width, case.width)) for cases in sharing.values()}
    return sorted(widest | {max(cases) for cases in sharing.values()})


def configurations():
    found = [(86, Case("float16", 256, 256, pairs="bits")), (86, Case("float32", 256, 256, pairs="edges", nodes=2000))]
    found += [(86, Case("tf32", 32, 192, nodes=32, extras=ADDITIONS)), (86, Case("float16", 256, 0))]
    found += [(90, Case("bfloat16", 128, 192, extras=ADDITIONS))]
    found += [(80, Case("float16", 19, 19, steps=48, score="cosine", extras="present+causal"))]
    if EVERYTHING:
        for architecture, precision in itertools.product(SHARED_BYTES, DTYPES):
            cases = table_entries(precision, architecture)
            cases += [Case(precision, d, d, steps, "tanimoto") for steps in (12, 32, 48) for d in (16, 128, 256)]
            found += [(architecture, case) for case in cases]
    return list(dict.fromkeys(found))


def spatial(case, architecture=90):
    names = ("attend", "differentiate", "differentiate_both", "differentiate_scores")
    return [kernel for kernel in kernels(case, architecture) if kernel.function.__name__ in names]


@pytest.mark.parametrize(("architecture", "case"), configurations(), ids=str)
def test_shared_memory_fits(architecture, case):
    for kernel in kernels(case, architecture):
        assert kernel.compile(architecture).metadata.shared <= SHARED_BYTES[architecture], kernel.function


@pytest.mark.parametrize("case", MAIN, ids=str)
def test_main_configurations_keep_their_sums_in_registers(case):
    for kernel in kernels(case):
        assert usage(kernel.compile(90)).stack == 0, kernel.function


def test_kronecker_attention_uses_hopper_products_and_wide_asynchronous_loads():
    assert len(spatial(KRONECKER)) == 2
    for kernel in spatial(KRONECKER):
        ptx = kernel.compile(90).asm["ptx"]
        assert "wgmma.mma_async" in ptx
        assert "cp.async.cg" in ptx  # 16 bytes each


FLOAT32 = [(architecture, KRONECKER) for architecture in (80, 90, 100)] + [(90, Case("", 38, 38))]
if EVERYTHING:
    OTHERS = [KRONECKER._replace(pairs="bits"), KRONECKER._replace(score="softmax"), Case("", 32, 32, 12, "tanimoto")]
    FLOAT32 += itertools.product((80, 90, 100), [*OTHERS, Case("", 64, 64), Case("", 128, 128), Case("", 16, 0)])


@pytest.mark.parametrize(("architecture", "case"), FLOAT32, ids=str)
def test_float32_runs_on_tensor_cores_without_spills_in_its_main_loops(architecture, case):
    for kernel in spatial(case._replace(precision="float32"), architecture):
        compiled = kernel.compile(architecture)
        assert main_loops(compiled), kernel.function
        found = usage(compiled)
        assert found.spills_in_loops == 0 and found.shared <= SHARED_BYTES[architecture], (kernel.function, found)


def test_one_tf32_product_stands_for_float32_only_if_torch_allows_it():
    def uses_tensor_cores(precision):
        described = kernels(Case(precision, 16, 16, nodes=12), 86)
        return {bool(re.search(r"mma\..*tf32", kernel.compile(86).asm["ptx"])) for kernel in described}

    assert uses_tensor_cores("float32") == {False}
    assert uses_tensor_cores("tf32") == {True}


@pytest.mark.parametrize("case", [KRONECKER, MAIN[2], MAIN[5]], ids=str)
def test_strides_are_64_bits_wide(case):
    """Every offset is a product with one of them, or with the 64-bit number of a head."""
    huge = case._replace(nodes=2**20, batch=2**10)
    for schedule in schedules(huge):
        for launch in schedule.launches:
            types = Kernel.of(launch, tuple(schedule.pointers)).types
            numbers = zip(tree_leaves(launch.arguments), tree_leaves(types), strict=True)
            assert all(kind == "i64" for number, kind in numbers if isinstance(number, int) and number >= 2**31)
