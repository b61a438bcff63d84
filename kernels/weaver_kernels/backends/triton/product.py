"""The launches of one product score(q, k) @ v, over nodes or over many steps."""

import math

import triton.language as tl

from weaver_kernels.backends.triton import tiles
from weaver_kernels.backends.triton.configuration import NORMED_SCORES, Stage
from weaver_kernels.backends.triton.kernels import backward, bias, forward
from weaver_kernels.backends.triton.kernels.arguments import (
    Extent,
    Pairing,
    Pairs,
    Plan,
    Sharing,
    Side,
    Transfer,
    Vectors,
)
from weaver_kernels.backends.triton.schedule import ONE, Operand, Schedule, blocks
from weaver_kernels.backends.triton.tiles import Tiles

_ENOUGH_PROGRAMS = 4096  # to fill a GPU; more groups would only be more shares to sum


def plan_of(stage: Stage, score: str, chosen: Tiles, *, by_key: bool = False) -> Plan:
    return Plan(
        chosen.own, chosen.other, stage.precision, score, stage.pairs, stage.causal, by_key, stage.exact_weights
    )


class Product:
    """`vectors` says what `nodewise.prepare` must store before the first launch."""

    def __init__(
        self,
        schedule: Schedule,
        stage: Stage,
        extent: Extent,
        sides: tuple[Side, Side],
        pairing: Pairing,
        gradients: bool,
    ) -> None:
        self.schedule, self.stage, self.extent, self.pairing = schedule, stage, extent, pairing
        self.score = schedule.call.score
        self.chunks = int(tl.constexpr(extent.chunks).value)
        self.queries, query_vectors = self._prepared(sides[0], extent.queries, terms=gradients)
        self.keys, key_vectors = self._prepared(sides[1], extent.keys, terms=True)
        self.vectors = query_vectors, key_vectors

    def _prepared(self, side: Side, count: int, terms: bool) -> tuple[Side, Vectors]:
        schedule, stage = self.schedule, self.stage
        norms = schedule.per_node(count, stage) if terms and self.score in NORMED_SCORES else None
        planes = (
            schedule.by_node(1, count, side.rows.layout.run, planes=True).rows(stage.depth) if stage.planes else None
        )
        return side._replace(rows=planes or side.rows, terms=norms), Vectors(side.rows, planes, norms)

    def attend(self, v: Operand, out: Operand) -> None:
        chosen = self.stage.forward
        self.schedule.launch(
            forward.attend,
            self._programs(blocks(self.extent.queries, chosen.own)),
            chosen,
            extent=self.extent,
            queries=self._with_values(self.queries, out),
            keys=self._with_values(self.keys, v),
            pairing=self.pairing,
            plan=plan_of(self.stage, self.score, chosen),
        )

    def differentiate(
        self, v: Operand, d_out: Operand, d_v: Operand, d_q: Operand, d_k: Operand
    ) -> tuple[Transfer, Transfer] | None:
        """If there are chunks, it returns their shares of d_q and d_k, which `nodewise.finish` must sum."""
        schedule, stage, extent = self.schedule, self.stage, self.extent
        d_queries, d_keys, sums = d_q.rows(stage.depth), d_k.rows(stage.depth), None
        if extent.chunks is not ONE:
            query_shares = schedule.shares(self.chunks, extent.queries, d_q.width).rows(stage.depth)
            key_shares = schedule.shares(self.chunks, extent.keys, d_k.width).rows(stage.depth)
            sums = Transfer(query_shares, d_queries), Transfer(key_shares, d_keys)
            d_queries, d_keys = query_shares, key_shares
        queries = self._with_values(self.queries, d_out)._replace(d_rows=d_queries)
        keys = self._with_values(self.keys, v)._replace(d_rows=d_keys, d_values=d_v.rows(stage.columns))

        d_bias, sharing, key_programs = None, None, self._programs(blocks(extent.keys, stage.by_key.own))
        if self.pairing.bias is not None and "d_bias" in schedule.configuration.given:
            d_bias, sharing, key_programs = self._sharing(blocks(extent.keys, stage.by_key.own))
        self._differentiate(queries, keys, self.pairing._replace(d_bias=d_bias), sharing, key_programs)
        if sharing is not None and schedule.configuration.shared_bias:
            self._sum_bias_shares(d_bias, sharing)
        return sums

    def _differentiate(
        self, queries: Side, keys: Side, pairing: Pairing, sharing: Sharing | None, key_programs: int
    ) -> None:
        schedule, stage, extent = self.schedule, self.stage, self.extent
        by_query = plan_of(stage, self.score, stage.by_query)
        by_key = plan_of(stage, self.score, stage.by_key, by_key=True)
        query_programs = self._programs(blocks(extent.queries, by_query.own))
        both = {"extent": extent, "queries": queries, "keys": keys, "pairing": pairing}
        if self.score == "softmax" and stage.family == "short":
            kernel = backward.differentiate_short_softmax
            schedule.launch(kernel, key_programs, stage.by_query, **both, sharing=sharing, plan=by_query)
        elif self.score != "softmax" and sharing is None and stage.by_query.share_a_launch(stage.by_key):
            programs = query_programs + key_programs
            schedule.launch(
                backward.differentiate_both, programs, stage.by_key, **both, by_query=by_query, by_key=by_key
            )
        else:
            if self.score == "softmax":
                pairing = pairing._replace(means=schedule.scratch(schedule.problems * self.chunks * extent.queries))
                if pairing.bias is not None:
                    pairing = pairing._replace(masses=schedule.scratch(schedule.problems * extent.queries))
            kernel, given = backward.differentiate, {"extent": extent, "pairing": pairing}
            schedule.launch(
                kernel, query_programs, stage.by_query, **given, own=queries, other=keys, sharing=None, plan=by_query
            )
            schedule.launch(
                kernel, key_programs, stage.by_key, **given, own=keys, other=queries, sharing=sharing, plan=by_key
            )

    def _sharing(self, key_tiles: int) -> tuple[Pairs | None, Sharing, int]:
        """Where the gradient goes, how, and on how many programs. Shares are no larger than the call's tensors."""
        schedule, layouts = self.schedule, self.schedule.call.layouts
        assert layouts.d_bias is not None and layouts.v is not None and layouts.d_out is not None
        shape = layouts.d_bias.shape
        programs = math.prod(shape[:3]) * key_tiles
        if not schedule.configuration.shared_bias:
            return schedule.pairs("d_bias"), Sharing(ONE, ONE, ONE, ONE), programs
        sharers = [
            whole // own for whole, own in zip((schedule.batch, schedule.slices, schedule.heads), shape, strict=False)
        ]
        size, room = shape.numel(), sum(x.numel() for x in (layouts.q, layouts.k, layouts.v, layouts.d_out))
        groups = max(min(math.prod(sharers) * self.chunks, room // max(size, 1), blocks(_ENOUGH_PROGRAMS, programs)), 1)
        batch, slice_, head, query = [math.prod(shape[axis + 1 :]) if shape[axis] > 1 else 0 for axis in range(4)]
        shares = Pairs(schedule.scratch(groups * size), batch, slice_, head, query, ONE, size)
        return shares, Sharing(groups, *sharers), programs * groups

    def _sum_bias_shares(self, shares: Pairs | None, sharing: Sharing) -> None:
        layout, chosen = self.schedule.call.layouts.d_bias, tiles.BIAS_SUM
        assert layout is not None
        batch, slices, heads, queries, keys = layout.shape
        self.schedule.launch(
            bias.sum_shares,
            batch * slices * heads * blocks(queries * keys, chosen.own),
            chosen,
            extent=Extent(slices, heads, ONE, queries, keys),
            shares=shares,
            d_bias=self.schedule.pairs("d_bias"),
            groups=sharing.groups,
            plan=Plan(chosen.own, chosen.other, "ieee"),
        )

    def _with_values(self, side: Side, values: Operand) -> Side:
        return side._replace(value_rows=values.rows(self.stage.columns))

    def _programs(self, tiles_of_a_head: int) -> int:
        return self.schedule.problems * self.chunks * tiles_of_a_head
