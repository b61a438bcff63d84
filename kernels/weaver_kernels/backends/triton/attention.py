"""The launches of `masked_attention` and `kronecker_attention`.

    forward:   prepare (norms, u = temporal factor @ v), attend
    backward:  prepare, differentiate, finish (d_v, sums over chunks), differentiate_time

A launch with nothing to do is left out. A temporal factor of many steps is a product like the spatial one, with steps
for nodes.
"""

import itertools
import math

import torch
import triton.language as tl

from weaver_kernels.backends.triton import tiles
from weaver_kernels.backends.triton.kernels import nodewise, temporal
from weaver_kernels.backends.triton.kernels.arguments import Extent, Pairing, Plan, Side, Sweep, Time, Transfer
from weaver_kernels.backends.triton.product import Product
from weaver_kernels.backends.triton.schedule import ONE, Operand, Schedule, blocks
from weaver_kernels.mask import Edges
from weaver_kernels.mask_index import words_for
from weaver_kernels.plain import dropout


def forward(schedule: Schedule) -> None:
    attention = _Attention(schedule, gradients=False)
    u, _ = attention.prepare(None)
    attention.space.attend(u, schedule.operand("out"))


def backward(schedule: Schedule) -> None:
    attention = _Attention(schedule, gradients=True)
    u, d_out = attention.prepare(schedule.operand("d_out"))
    assert d_out is not None
    attention.differentiate(u, d_out)


class _Attention:
    """What the launches of one pass share."""

    def __init__(self, schedule: Schedule, gradients: bool) -> None:
        configuration = schedule.configuration
        self.schedule, self.v = schedule, schedule.operand("v")
        _, self.width, self.time_depth, self.steps, self.out_steps = configuration.widths
        self.nodes = schedule.call.layouts.k.shape[2]
        self.space = self._space(gradients)
        self.long_time = self._long_time(gradients) if configuration.long_time else None
        self.time = self._fused_time() if self.time_depth and not self.long_time else None

    def prepare(self, d_out: Operand | None) -> tuple[Operand, Operand | None]:
        """u and d_out, as the spatial product is to read them."""
        schedule, planes, values, upstream = self.schedule, self.space.stage.planes, None, None
        u = self.v
        blanks_absent = self.long_time and self.space.pairing.present  # that product cannot mask its columns
        if self.time or planes or blanks_absent:
            u = schedule.by_node(self.out_steps if self.time else self.steps, self.nodes, self.width, planes=planes)
            values = Transfer(self.v.runs(), u.runs())
        # d_out is read once for every tile, so a copy pays where it turns narrow loads (Dv = 19) into wide ones.
        if d_out and (planes or math.gcd(self.out_steps * self.width, 4) > math.gcd(self.width, 4)):
            packed = schedule.by_node(self.out_steps, self.space.extent.queries, self.width, planes=planes)
            upstream, d_out = Transfer(d_out.runs(), packed.runs()), packed
        self._prepare(self.space, self.time, values, upstream)
        if self.long_time:
            self.v, u = u, schedule.by_node(self.out_steps, self.nodes, self.width)
            self._prepare(self.long_time, None, None, None)
            self.long_time.attend(self.v.over_time(self.nodes), u.over_time(self.nodes))
        return u, d_out

    def differentiate(self, u: Operand, d_out: Operand) -> None:
        schedule, nodes = self.schedule, self.nodes
        d_v = schedule.operand("d_v")
        d_u = schedule.by_node(self.out_steps, nodes, self.width) if self.time_depth else d_v
        sums = self.space.differentiate(u, d_out, d_u, schedule.operand("d_q"), schedule.operand("d_k"))
        if self.time:
            self._differentiate_fused_time(self.time, sums, Transfer(d_u.runs(), d_v.runs()))
        elif sums:
            self._finish(self.space, sums)
        if self.long_time:
            v, d_u, d_v = (x.over_time(nodes) for x in (self.v, d_u, d_v))
            sums = self.long_time.differentiate(v, d_u, d_v, schedule.operand("d_q_t"), schedule.operand("d_k_t"))
            self._finish(self.long_time, sums)

    def _space(self, gradients: bool) -> Product:
        schedule, call, stage = self.schedule, self.schedule.call, self.schedule.configuration.space
        pairing = Pairing(
            float(call.logit_scale),
            float(call.eps),
            gain=(1.0 if self.time_depth else call.out_scale) / (1 - call.dropout),
            present=schedule.present(),
            bias=schedule.pairs("bias"),
            seed=schedule.slot("seed"),
            threshold=dropout.threshold(call.dropout),
            weights=schedule.pairs("d_weights" if gradients else "weights"),
            log_sum_exp=schedule.slot("log_sum_exp"),
        )
        count = call.layouts.q.shape[2]
        chunks = ONE if stage.columns.chunks == 1 else tl.constexpr(stage.columns.chunks)
        queries, keys = (Side(schedule.operand(name).rows(stage.depth)) for name in "qk")
        if stage.pairs == "bits":
            queries = queries._replace(entries=schedule.slot("mask_bits"))
            keys = keys._replace(entries=schedule.slot("mask_bits", count * words_for(self.nodes)))
        elif call.edges is not None:
            firsts = itertools.accumulate((0, count + 1, self.nodes + 1, call.edges, call.edges))
            edges = Edges._make(schedule.slot("mask_index", first) for first in firsts)
            queries = queries._replace(offsets=edges.row_offsets, entries=edges.keys)
            keys = keys._replace(offsets=edges.column_offsets, entries=edges.queries, positions=edges.positions)
        extent = Extent(schedule.slices, schedule.heads, chunks, count, self.nodes)
        return Product(schedule, stage, extent, (queries, keys), pairing, gradients)

    def _time_pairing(self) -> Pairing:
        return Pairing(self.time_depth**-0.5, float(self.schedule.call.eps), gain=float(self.schedule.call.out_scale))

    def _long_time(self, gradients: bool) -> Product:
        schedule, stage, pairing = self.schedule, self.schedule.configuration.long_time, self._time_pairing()
        assert stage is not None
        if schedule.call.score == "softmax":
            pairing = pairing._replace(log_sum_exp=schedule.scratch(schedule.problems * self.out_steps))
        chunks = blocks(self.nodes * self.width, stage.columns.chunk)
        extent = Extent(schedule.slices, schedule.heads, chunks, self.out_steps, self.steps)
        queries, keys = (Side(schedule.operand(name).rows(stage.depth)) for name in ("q_t", "k_t"))
        return Product(schedule, stage, extent, (queries, keys), pairing, gradients)

    def _fused_time(self) -> Time:
        configuration, depth = self.schedule.configuration, tiles.split(self.time_depth, "short")
        size = tiles.short_rows(configuration.widths.most_steps)
        precision = "ieee" if configuration.dtype == torch.float32 else configuration.space.precision
        plan = Plan(size, size, precision, configuration.score, causal=configuration.causal)
        q, k = (self.schedule.operand(name).rows(depth) for name in ("q_t", "k_t"))
        return Time(q, k, self._time_pairing(), plan)

    def _sweep(self, planes: bool) -> tuple[Sweep, tiles.Tiles]:
        configuration, stage = self.schedule.configuration, self.space.stage
        steps = self.time.plan.own if self.time else min(tiles.power_of_two(configuration.widths.most_steps), 32)
        lanes = max(tiles.power_of_two(self.width), 8) if planes else self.width
        depth = max(stage.depth.chunk, self.time_depth)
        chosen = tiles.nodewise(steps, lanes, planes, depth, configuration.dtype.itemsize)
        return Sweep(chosen.own, steps, chosen.other, lanes, stage.precision, configuration.score), chosen

    def _node_tiles(self, product: Product) -> int:
        return blocks(max(product.extent.queries, product.extent.keys), tiles.SWEPT_NODES)

    def _step_counts(self) -> tuple[tl.constexpr, tl.constexpr]:
        return tl.constexpr(self.out_steps), tl.constexpr(self.steps)

    def _prepare(self, product: Product, time: Time | None, values: Transfer | None, upstream: Transfer | None) -> None:
        if values or upstream or product.keys.terms is not None:
            sweep, chosen = self._sweep(product.stage.planes)
            self.schedule.launch(
                nodewise.prepare,
                self.schedule.problems * self._node_tiles(product),
                chosen,
                extent=product.extent,
                queries=product.vectors[0],
                keys=product.vectors[1],
                present=product.pairing.present,
                eps=product.pairing.eps,
                time=time,
                steps=self._step_counts(),
                values=values,
                upstream=upstream,
                sweep=sweep,
            )

    def _finish(
        self,
        product: Product,
        sums: tuple[Transfer, Transfer] | None,
        d_v: Transfer | None = None,
        shares: tl.constexpr | None = None,
    ) -> None:
        sweep, chosen = self._sweep(planes=False)
        self.schedule.launch(
            nodewise.finish,
            self.schedule.problems * self._node_tiles(product),
            chosen,
            extent=product.extent,
            sums=sums,
            present=product.pairing.present,
            time=self.time,
            steps=self._step_counts(),
            v=d_v and self.v.runs(),
            d_v=d_v,
            shares=shares,
            sweep=sweep,
        )

    def _differentiate_fused_time(self, time: Time, sums: tuple[Transfer, Transfer] | None, d_v: Transfer) -> None:
        schedule, count, depth = self.schedule, self._node_tiles(self.space), tiles.split(self.time_depth, "short")
        shares = schedule.scratch(schedule.problems * count * time.plan.own**2)
        self._finish(self.space, sums, d_v, shares)
        chosen = tiles.time_sum(time.plan.own)
        schedule.launch(
            temporal.differentiate_time,
            schedule.problems,
            chosen,
            extent=Extent(schedule.slices, schedule.heads, ONE, self.out_steps, self.steps),
            time=time,
            shares=shares,
            tiles=count,
            d_q=schedule.operand("d_q_t").rows(depth),
            d_k=schedule.operand("d_k_t").rows(depth),
            group=tl.constexpr(chosen.other),
        )
