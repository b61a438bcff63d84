"""The launches of `tanimoto_scores`."""

from weaver_kernels.backends.triton.kernels import scores as kernels
from weaver_kernels.backends.triton.kernels.arguments import Extent, Pairing, Pairs, Side
from weaver_kernels.backends.triton.product import plan_of
from weaver_kernels.backends.triton.schedule import ONE, Schedule, blocks


def forward(schedule: Schedule) -> None:
    stage, (extent, pairing) = schedule.configuration.space, _describe(schedule, "out")
    queries, keys = (Side(schedule.operand(name).rows(stage.depth)) for name in "qk")
    programs = schedule.problems * blocks(extent.queries, stage.forward.own) * blocks(extent.keys, stage.forward.other)
    plan = plan_of(stage, "tanimoto", stage.forward)
    schedule.launch(
        kernels.score, programs, stage.forward, extent=extent, queries=queries, keys=keys, pairing=pairing, plan=plan
    )


def backward(schedule: Schedule) -> None:
    stage, (extent, pairing) = schedule.configuration.space, _describe(schedule, "d_out")
    sides, tiles = [], 0
    for name, count, own in (("q", extent.queries, stage.by_query.own), ("k", extent.keys, stage.by_key.own)):
        sides.append(Side(schedule.operand(name).rows(stage.depth)))
        if f"d_{name}" in schedule.configuration.given:
            sides[-1] = sides[-1]._replace(d_rows=schedule.operand(f"d_{name}").rows(stage.depth))
            tiles += blocks(count, own)
    schedule.launch(
        kernels.differentiate_scores,
        schedule.problems * tiles,
        max(stage.by_query, stage.by_key),
        extent=extent,
        queries=sides[0],
        keys=sides[1],
        pairing=pairing,
        by_query=plan_of(stage, "tanimoto", stage.by_query),
        by_key=plan_of(stage, "tanimoto", stage.by_key, by_key=True),
    )


def _describe(schedule: Schedule, matrix: str) -> tuple[Extent, Pairing]:
    """`matrix` (B,S,1,M,1,N) holds the scores or their gradient."""
    layout = getattr(schedule.call.layouts, matrix)
    scores = Pairs(schedule.slot(matrix), layout.stride(0), layout.stride(1), 0, layout.stride(3), ONE)
    extent = Extent(schedule.slices, 1, ONE, layout.shape[3], layout.shape[5])
    return extent, Pairing(1.0, float(schedule.call.eps), weights=scores)
