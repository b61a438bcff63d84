"""Synthetic masks with the structure of real ones."""

import functools
import math
import re

import torch
from torch import Tensor

from weaver_kernels import SpatialMask

_ROWS_AT_ONCE = 512


@functools.lru_cache(maxsize=2)
def synthetic_mask(name: str, nodes: int, graphs: int = 1) -> SpatialMask:
    """ "k10" or "40pct": the nearest of random points in a square. It is asymmetric, and numbered in no order.

    Several graphs have a square each, and the largest has five times the nodes of the smallest.
    """
    match = re.fullmatch(r"k(\d+)|(\d+)pct", name)
    if match is None:
        raise ValueError(f"a synthetic mask is named like k10 or 40pct, not {name!r}")
    count = int(match[1]) if match[1] else round(nodes * int(match[2]) / 100)
    points = torch.rand(nodes, 2, generator=torch.Generator().manual_seed(0))
    shares = torch.linspace(1, 5, graphs).cumsum(0)
    points[:, 0] += 3 * torch.bucketize(torch.arange(nodes), (nodes * shares / shares[-1]).round(), right=True)
    # Nodes further apart than this in the order from left to right are almost never neighbours.
    reach = count + 3 * math.isqrt(count * nodes)
    return nearest_neighbors(points, count, reach)


def nearest_neighbors(points: Tensor, count: int, reach: int | None = None) -> SpatialMask:
    """Each of the points (N,2) attends to its `count` nearest, itself included, within `reach` places in x order."""
    nodes = len(points)
    count, reach = min(max(count, 1), nodes), nodes if reach is None else reach
    order = points[:, 0].argsort()
    points, index = points[order] - points.mean(0), order.new_empty(nodes, count)
    for first in range(0, nodes, _ROWS_AT_ONCE):
        rows, start = slice(first, first + _ROWS_AT_ONCE), max(first - reach, 0)
        candidates = points[start : rows.stop + reach]
        distances = torch.cdist(points[rows], candidates, compute_mode="donot_use_mm_for_euclid_dist")
        index[order[rows]] = order[start + distances.topk(count, largest=False).indices]
    return SpatialMask.from_neighbors(index)
