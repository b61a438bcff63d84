"""What is launched, at sizes too large to run."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.contract.harness import Harness, every_dtype
from tests.triton_backend.compiling import DTYPES, Case, call_of, configuration_of, kernels, schedules
from weaver import kronecker_attention, use_backend
from weaver_kernels import SCORES
from weaver_kernels.backends.triton import drivers, tiles

CASES = [
    Case("bfloat16", 16, 16, steps=12, score="tanimoto"),
    Case("float32", 16, 16, steps=12, score="tanimoto", extras="bias+present"),
    Case("float32", 19, 19, steps=48, score="cosine", extras="present+causal"),
    Case("bfloat16", 43, 43, steps=12, score="cosine", pairs="edges"),
    Case("float16", 19, 19, steps=12, pairs="bits", heads=1),
    Case("float32", 38, 38, pairs="edges", extras="bias+dropout+weights"),
    Case("bfloat16", 1, 1, heads=1),
    Case("bfloat16", 19, 0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_new_configuration_or_kernel_for_a_new_graph_or_batch(case):
    sizes = [(170, 16), (207, 3), (208, 2), (883, 32), (1024, 5)]
    cases = [case._replace(nodes=n, batch=b) for n, b in sizes]
    cases = [one._replace(nodes=10 * one.nodes) if case.pairs == "edges" else one for one in cases]
    assert len({configuration_of(one) for one in cases}) == 1
    assert len({tuple(kernels(one)) for one in cases}) == 1


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_smaller_call_under_the_same_configuration_gets_the_same_kernels(case):
    assert kernels(case._replace(nodes=33, batch=1), configuration=configuration_of(case)) == kernels(case)


sizes = st.tuples(st.sampled_from([1, 2, 16, 17, 32, 33, 64, 207, 4096]), st.sampled_from([1, 2, 3, 64]))


@settings(max_examples=150)
@given(
    st.builds(
        Case,
        st.sampled_from(list(DTYPES)),
        st.sampled_from([1, 16, 19, 200]),
        st.sampled_from([1, 16, 19, 300]),
        st.sampled_from([0, 1, 12, 33]),
        st.sampled_from(SCORES),
        st.sampled_from(["all", "bits", "edges"]),
        extras=st.sampled_from(["", "bias", "bias+present+causal"]),
        heads=st.sampled_from([1, 3]),
    ),
    st.lists(sizes, min_size=4, max_size=4),
)
def test_the_configuration_alone_decides_the_kernels(case, chosen):
    """A pass finds its compiled kernels by it."""
    known = {}
    for nodes, batch in chosen:
        sized = case._replace(nodes=nodes, batch=batch)
        assert known.setdefault(configuration_of(sized), kernels(sized)) == kernels(sized)


@every_dtype
@pytest.mark.parametrize("density", [None, 0.005, 0.5])
@pytest.mark.parametrize("d", [16, 19, 32])
def test_kronecker_tanimoto_is_six_launches_and_no_torch_kernel(d, density, dtype):
    harness = Harness("auto", "cpu")
    inputs = {name: x.requires_grad_() for name, x in harness.kronecker_inputs(2, 12, 207, d=d, dtype=dtype).items()}
    mask, d_out = harness.mask(207, density), torch.empty_like(inputs["v"])

    def step():
        torch.autograd.grad(kronecker_attention(**inputs, mask=mask), list(inputs.values()), d_out)

    with drivers.counting() as launches, use_backend("triton"):
        step()
        assert launches == ["prepare", "attend", "prepare", "differentiate_both", "finish", "differentiate_time"]
        with torch.autograd.profiler.profile() as profile:
            step()
    called = {event.name for event in profile.function_events if event.name.startswith("aten::")}
    assert "aten::empty" in called and called <= {"aten::empty", "aten::empty_strided", "aten::detach"}


@pytest.mark.parametrize("case", CASES[:6], ids=str)
def test_scratch_is_proportional_to_the_inputs_and_output(case):
    for nodes in (1000, 20_000):
        large = case._replace(nodes=nodes, batch=64)
        layouts = call_of(large).layouts
        given = sum(x.nbytes for x in (layouts.q, layouts.k, layouts.v, layouts.out, layouts.bias) if x is not None)
        assert max(schedule.scratch_bytes for schedule in schedules(large)) <= 3 * given


def test_more_slices_than_a_grids_second_axis_holds():
    for schedule in schedules(Case("bfloat16", 2, 2, nodes=12, batch=70_000, heads=3)):
        assert [launch.programs for launch in schedule.launches] == [3 * 70_000]


@pytest.mark.parametrize("family", ["tiled", "gathered"])
def test_chunks_cover_every_width_within_256_columns(family):
    for columns in [*range(1, 1100), 512 * 256]:
        split = tiles.split(columns, family)
        assert (split.chunks - 1) * split.chunk < columns <= split.chunks * split.chunk
        assert 16 <= split.part <= split.chunk <= 256
    assert tiles.split(12 * 16, family) == (1, 3, 64)


@pytest.mark.parametrize(
    ("nodes", "neighbours", "columns", "family"),
    [(883, 10, 38, "gathered"), (170, 10, 38, "gathered"), (170, 72, 38, "tiled"), (325, 16, 192, "tiled")],
)
def test_the_density_chooses_the_family(nodes, neighbours, columns, family):
    assert tiles.masked_family(neighbours / nodes, columns, "bfloat16") == family


def test_a_sweep_overrides_the_tiles_for_a_while():
    work = tiles.Work("forward", "tiled", 16, 192, "bfloat16", 90)
    usual = tiles.choose(work, 207, 207)
    with tiles.override(lambda work, chosen: chosen._replace(own=16)):
        assert configuration_of(CASES[0]).space.forward == usual._replace(own=16) != usual
        assert tiles.choose(work._replace(family="short"), 24, 24).own == 32  # its one tile must hold the slice
    assert configuration_of(CASES[0]).space.forward == usual


@pytest.mark.parametrize("case", CASES, ids=str)
def test_arguments_have_the_form_that_triton_3_6_needs(case):
    def check(types):
        inner = [kind for kind in types if isinstance(kind, tuple)]
        assert len(inner) in (0, len(types)) or types[-1] == "constexpr"
        for kind in inner:
            check(kind)

    for kernel in kernels(case):
        check((*kernel.types, "constexpr"))
