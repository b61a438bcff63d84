"""The speed that the project aims for, as rules on a measured row."""

from typing import NamedTuple

from bench.jobs import Row

SMALLEST = 170  # nodes; below this, a call is mostly overhead and only has to keep up
KEEP_UP, CLOSE_MS = 0.9, 0.05
FOOTPRINT_MB = 400


class Target(NamedTuple):
    text: str
    met: bool


def wanted_ratio(row: Row) -> float:
    """An operator row's first target, which is always a ratio."""
    return float(targets_of(row)[0].text.removesuffix("x"))


def targets_of(row: Row) -> list[Target]:
    if row["kind"] == "footprint":
        unmasked = row["case"]["mask"] is None
        return [Target(f"under {FOOTPRINT_MB} MB", row["resident_mb"] < FOOTPRINT_MB)] if unmasked else []
    if "ratio" not in row or row["kind"] == "sweep":
        return []
    found = _for_model(row) if row["kind"] == "model" else _for_op(row) if row["kind"] == "op" else []
    ours, peer = (row["contenders"][row[side]]["ms"] for side in ("ours", "peer"))
    return found or [Target(f"{KEEP_UP}x", row["ratio"] >= KEEP_UP or ours - peer <= CLOSE_MS)]


def _at_least(ratio: float, row: Row) -> Target:
    return Target(f"{ratio:g}x", row["ratio"] >= ratio)


def _for_op(row: Row) -> list[Target]:
    case, on_gpu = row["case"], row["machine"]["device"] == "cuda"
    op, nodes = case["op"], case["nodes"]
    if nodes < SMALLEST or not case["backward"] or (on_gpu and case["dtype"] != "bfloat16"):
        return []
    if op == "kronecker_attention" and case["score"] == "tanimoto" and case["mask"] is None:
        return _for_kronecker(row, on_gpu)
    if op == "tanimoto_scores":
        return [_at_least(2, row)]
    if op == "attention_over_time" and case["steps"] == 12:
        return [_at_least(2 if on_gpu else 3, row)]
    if op == "masked_attention" and row["pairs"] <= 16 * nodes:
        return [_at_least((8 if nodes >= 883 else 4) / (2 if on_gpu else 1), row)]
    if op == "masked_attention" and 0.35 <= row["pairs"] / nodes**2 <= 0.45:
        return [_at_least(1 if on_gpu else 1.5, row)]
    return []


def _for_kronecker(row: Row, on_gpu: bool) -> list[Target]:
    nodes, dtype = row["case"]["nodes"], row["case"]["dtype"]
    if on_gpu:
        roofline = Target("35% of the roofline", max(row["share"].values()) >= 0.35)
        return [_at_least(2, row)] * (nodes >= 325) + [roofline] * (nodes >= 1396)
    if dtype == "float32" and nodes >= 2000:
        return [_at_least(3, row), Target("75% of GEMM", row["share"]["gemm"] >= 0.75)]
    return [] if dtype == "float16" else [_at_least(2.5 if dtype == "float32" else 2, row)]


def _for_model(row: Row) -> list[Target]:
    case = row["case"]
    if case["task"] != "train":
        return []
    if case["model"] == "ieeaformer":
        return [_at_least(2 if case["nodes"] >= 883 else 1.2, row)]
    if case["nodes"] >= 2352:
        ours, peer = (row["contenders"][row[side]]["peak_mb"] for side in ("ours", "peer"))
        return [_at_least(2, row), Target("half the memory", ours <= peer / 2)]
    plain = [Target("3x eager float32", row["plain_ratio"] >= 3)] if "plain_ratio" in row else []
    return [_at_least(1.15, row), *plain]
