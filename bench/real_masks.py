"""Masks of real road networks, from the folder of public data."""

import csv

import torch

from bench.jobs import Skipped, data_folder
from weaver.benchmarks.case import Case
from weaver.benchmarks.masks import nearest_neighbors
from weaver.benchmarks.problem import Problem
from weaver_kernels import SpatialMask

FILES = {
    "pems08": "PEMS08/PEMS08.csv",  # these three: six hops
    "pems04": "graphs/PEMS04.csv",
    "pems07": "graphs/PEMS07.csv",
    "largest": "graphs/ca_meta.csv",  # each sensor's 16 nearest
}
_LONGITUDE_SCALE = 0.8  # a degree of longitude against one of latitude, in California


def problem_for(case: Case, device: str) -> Problem:
    return Problem(case, device, _real_mask(case.mask, case.nodes) if case.mask in FILES else None)


def _real_mask(name: str, nodes: int) -> SpatialMask:
    path = data_folder() / FILES[name]
    if not path.exists():
        raise Skipped(f"it needs {FILES[name]} in the folder that WEAVER_TEST_DATA names")
    if name == "largest":
        sensors = csv.DictReader(path.read_text().splitlines())
        points = [(float(sensor["Lat"]), _LONGITUDE_SCALE * float(sensor["Lng"])) for sensor in sensors]
        return nearest_neighbors(torch.tensor(points, dtype=torch.float64), 16)
    from weaver import graphs

    return graphs.hop_mask(graphs.read_graph(path, [str(node) for node in range(nodes)]), hops=6)
