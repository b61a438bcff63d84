"""What is launched, at sizes too large to run."""

import pytest
import torch

from tests.triton_backend.compiling import Case, compilation_key, launches
from weaver import SpatialMask
from weaver_kernels.backends.triton import launch, tiles

CASES = [
    Case("bfloat16", 16, 16, steps=12, score="tanimoto"),
    Case("bfloat16", 43, 43, steps=12, score="cosine", pairs="edges"),
    Case("float16", 19, 19, steps=12, pairs="bits", heads=1),
    Case("ieee", 38, 38, pairs="edges"),
    Case("bfloat16", 1, 1, heads=1),
    Case("bfloat16", 19, 0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_new_kernel_for_a_new_graph_or_batch(case):
    sizes = [(33, 2), (64, 1), (170, 16), (207, 3), (208, 1), (883, 32), (1024, 5)]
    keys = {tuple(map(compilation_key, launches(case._replace(nodes=n, batch=b)))) for n, b in sizes}
    assert len(keys) == 1


@pytest.mark.parametrize("batch", [70_000, 2**30 + 1])
def test_more_slices_than_a_grid_axis_holds(batch):
    described = launches(Case("bfloat16", 2, 2, nodes=12, batch=batch, heads=3))
    for kernel in {one.kernel for one in described}:
        covered = 0
        for one in (one for one in described if one.kernel is kernel):
            assert one.arguments["extent"].first_program == 16 * covered
            assert 0 < one.programs < 2**31
            covered += one.programs
        assert covered == 3 * batch


def test_scratch_is_linear_in_the_nodes():
    def scratch(nodes):
        arguments = [x for one in launches(CASES[1]._replace(nodes=nodes)) for x in one.arguments.values()]
        tensors = [x.start if isinstance(x, launch.Rows) else x for x in arguments]
        return sum(x.numel() for x in tensors if isinstance(x, torch.Tensor))

    assert scratch(100_000) <= 100 * scratch(1000)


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
    mask = SpatialMask.from_neighbors((torch.arange(nodes)[:, None] + torch.arange(neighbours)) % nodes)
    assert tiles.family(mask, nodes, 16, columns, "bfloat16") == family


def test_a_sweep_overrides_the_tiles_for_a_while():
    work = tiles.Work("forward", "tiled", 16, 192, "bfloat16", hopper=True)
    usual = tiles.choose(work, 207)
    with tiles.override(lambda work, chosen: chosen._replace(own=16)):
        assert tiles.choose(work, 207) == usual._replace(own=16) != usual
        assert tiles.choose(work._replace(family="short"), 24).own == 32  # its one tile must hold the slice
    assert tiles.choose(work, 207) == usual
