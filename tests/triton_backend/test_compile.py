"""The kernels compile for each GPU and fit its shared memory. WEAVER_COMPILE_ALL=1 takes every entry of the table."""

import itertools
import os
import re

import pytest

from tests.triton_backend.compiling import DTYPES, SHARED_BYTES, Case, compile_for, launches, registers_and_stack
from weaver_kernels.backends.triton import tiles

KRONECKER = Case("bfloat16", 16, 16, steps=12, score="tanimoto")
MAIN = [
    KRONECKER,
    KRONECKER._replace(pairs="edges"),
    Case("bfloat16", 38, 38, pairs="edges"),
    Case("bfloat16", 38, 38, pairs="bits"),
    Case("bfloat16", 38, 38, nodes=12),
    Case("bfloat16", 16, 0),
]
FAMILIES = [
    ("tiled", {"pairs": "bits"}),
    ("gathered", {"pairs": "edges"}),
    ("short", {"nodes": 16}),
    ("short", {"nodes": 32}),
]
WIDTHS = (16, 32, 48, 64, 96, 128, 192, 256)


def largest(precision):
    return [Case(precision, 256, 256, pairs="bits"), Case(precision, 256, 256, pairs="edges"), Case(precision, 256, 0)]


def table_entries(precision, capability):
    """For each choice of tiles, the widest rows that get it and the deepest."""
    sharing = {}
    for (family, how), depth, width in itertools.product(FAMILIES, WIDTHS, (0, *WIDTHS)):
        too_wide = family == "short" and tiles.family(None, how["nodes"], depth, width, precision) != "short"
        if not too_wide and (width or family != "gathered"):
            padded = tiles.split(depth, family).chunk, width and tiles.split(width, family).chunk
            case = Case(precision, *padded, **how)
            work = tiles.Work("forward" if width else "scores_forward", family, *padded, precision, capability == 90)
            sharing.setdefault((family, case.nodes, work.kernel, tiles.choose(work, case.nodes)), []).append(case)
    widest = {max(cases, key=lambda case: (case.depth + case.width, case.width)) for cases in sharing.values()}
    return sorted(widest | {max(cases) for cases in sharing.values()})


def configurations():
    found = [(86, case) for case in largest("ieee") + largest("float16")]
    found += [(86, Case("tf32", 32, 192, nodes=32)), (86, Case("float16", 256, 192, nodes=32))]  # the largest short
    found += [(90, Case("bfloat16", 128, 192, pairs="bits")), (90, Case("tf32", 256, 256, score="cosine"))]
    found += [(80, Case("bfloat16", 19, 19, steps=24, score="dot", pairs="bits"))]
    if os.environ.get("WEAVER_COMPILE_ALL") == "1":
        for capability, precision in itertools.product(SHARED_BYTES, DTYPES):
            cases = table_entries(precision, capability)
            cases += [Case(precision, 16, 16, steps, "tanimoto") for steps in (12, 32)]
            found += [(capability, case) for case in cases]
    return list(dict.fromkeys(found))


@pytest.mark.parametrize(("capability", "case"), configurations(), ids=str)
def test_shared_memory_fits(capability, case):
    for described in launches(case, capability):
        assert compile_for(described, capability).metadata.shared <= SHARED_BYTES[capability], described.kernel


@pytest.mark.parametrize("case", MAIN, ids=str)
def test_main_configurations_keep_their_sums_in_registers(case):
    for described in launches(case):
        _, stack_bytes = registers_and_stack(compile_for(described, 90))
        assert stack_bytes == 0, described.kernel


def test_kronecker_attention_uses_hopper_products_and_wide_asynchronous_loads():
    spatial = [described for described in launches(KRONECKER) if "mask_entries" in described.arguments]
    assert len(spatial) == 3
    for described in spatial:
        ptx = compile_for(described, 90).asm["ptx"]
        assert "wgmma.mma_async" in ptx
        assert "cp.async.cg" in ptx  # 16 bytes each


def test_float32_products_are_not_tf32_unless_torch_allows_it():
    def uses_tensor_cores(precision):
        described = launches(Case(precision, 16, 16, nodes=12), 86)
        return {bool(re.search(r"mma\..*tf32", compile_for(one, 86).asm["ptx"])) for one in described}

    assert uses_tensor_cores("ieee") == {False}
    assert uses_tensor_cores("tf32") == {True}


@pytest.mark.parametrize("case", [KRONECKER, Case("bfloat16", 16, 0)], ids=str)
def test_offsets_are_multiplied_in_64_bits(case):
    """These strides each fit 32 bits, as do the indices; their products need not."""
    for described in launches(case):
        ir = compile_for(described, 90).asm["ttir"]
        constants = set(re.findall(r"(%\S+) = arith.constant", ir))
        products = re.findall(r"arith.muli (%\S+), (%\S+) : \S*i(32|64)", ir)
        widths = [width for *factors, width in products if not constants.intersection(factors)]
        assert "64" in widths
        assert widths.count("32") == (described.kernel.__name__ == "score")  # there, the number of tiles


def test_strides_past_32_bits_compile():
    for described in launches(Case("bfloat16", 16, 16, nodes=2**31 + 5, heads=1)):
        assert compile_for(described, 90).asm["cubin"]
