"""Raw results as Markdown. Every row appears: losses, missed targets and failures too."""

import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from bench.jobs import Row
from bench.markdown import Columns, table
from bench.targets import targets_of
from weaver.benchmarks.case import Case
from weaver.benchmarks.text import figure, share_of_ceiling

OP_SECTIONS = {
    "kronecker": "Kronecker attention",
    "matmul": "Kronecker products of given factors",
    "scores": "Tanimoto scores",
    "masked": "Masked attention",
    "time": "Attention over time",
}
OWN_SECTIONS = {"real": "Real masks", "held-out": "Shapes that were not tuned on"}
MODEL_NAMES = {"weaver": "Weaver", "ieeaformer": "IEEAFormer"}


def full_report(rows: list[Row]) -> str:
    measured = [row for row in rows if "contenders" in row]
    parts = [_provenance(measured), _summary(measured)] if measured else []
    for title, chosen, columns in _sections(rows, measured):
        if chosen:
            parts.append(f"### {title}\n\n{table(chosen, columns)}")
    return "\n\n".join(parts)


def headline(rows: list[Row]) -> str:
    measured = [row for row in rows if "contenders" in row and row["group"] == "headline"]
    compared = [row for row in measured if "ratio" in row]
    if not compared:
        return "No results have been recorded."
    columns: Columns = {
        "forward + backward": _in_words,
        "Weaver, ms": lambda row: _ms(row, "ours"),
        "fastest peer, ms": lambda row: _named_ms(row, "peer"),
        "speed-up": _ratio,
        "against oneDNN GEMMs": lambda row: _ratio(row, "onednn_ratio"),
    }
    machine = compared[0]["machine"]
    notes = [f"Measured on {machine['hardware']}, with torch {machine['versions']['torch']}."]
    for row in measured:
        if "plain_ratio" in row:
            notes.append(f"That training step runs at {_ratio(row, 'plain_ratio')} the speed of eager float32 PyTorch.")
        if "resident_mb" in row:
            nodes, megabytes = row["case"]["nodes"], row["resident_mb"]
            notes.append(f"One head over {nodes:,} nodes runs forward and backward in {megabytes:,.0f} MB.")
    return table(compared, columns) + "\n\n" + "\n".join(notes + _overall(rows))


def _sections(rows: list[Row], measured: list[Row]) -> Iterator[tuple[str, list[Row], Columns]]:
    def of(kind: str) -> list[Row]:
        return sorted((row for row in measured if row["kind"] == kind), key=_order)

    on_gpu = any(row["machine"]["device"] == "cuda" for row in measured)
    op_columns = _op_columns(on_gpu)
    for prefix, title in OP_SECTIONS.items():
        chosen = [row for row in of("op") if row["name"].startswith(prefix) and row["group"] not in OWN_SECTIONS]
        yield title, chosen, op_columns
    for group, title in OWN_SECTIONS.items():
        yield title, [row for row in of("op") if row["group"] == group], op_columns
    layer: Columns = {"layer": lambda row: row["layer"], "case": lambda row: _code(row["name"].removeprefix("layer-"))}
    yield "Layers", of("layer"), {**layer, **_comparison(named=True), "target": _targets}
    yield "Models", of("model"), _model_columns()
    yield "Growth of a fresh process", of("footprint"), _footprint_columns()
    sweep: Columns = {"case": _name, "as picked, ms": lambda row: _ms(row, "ours")}
    yield "Triton tile sizes", of("sweep"), {**sweep, "best other, ms": lambda row: _named_ms(row, "peer")}
    suites = [row for row in rows if row["kind"] == "command"]
    yield "Builds and checks", suites, {"what": _name, "result": _outcome}
    yield "Peers", _standings(of("op")), {key: operator.itemgetter(key) for key in _STANDING}
    unmeasured = [row for row in rows if row["kind"] != "command" and ("error" in row or "skipped" in row)]
    yield "Cases that failed or did not run", unmeasured, {"case": _name, "why": _outcome}


def _comparison(*, named: bool) -> Columns:
    return {
        "Weaver, ms": lambda row: _named_ms(row, "ours") if named else _ms(row, "ours"),
        "fastest peer, ms": lambda row: _named_ms(row, "peer"),
        "ratio": _ratio,
        "peak MB, Weaver / peer": lambda row: " / ".join(_figure(row, side, "peak_mb") for side in ("ours", "peer")),
    }


def _op_columns(on_gpu: bool) -> Columns:
    gpu: Columns = {
        "triton / cuda, ms": lambda row: " / ".join(_of(row, f"weaver {name}", "ms") for name in ("triton", "cuda")),
        "no graph, Weaver / peer": lambda row: " / ".join(_figure(row, side, "eager_ms") for side in ("ours", "peer")),
    }
    others: Columns = {"against oneDNN": lambda row: _ratio(row, "onednn_ratio"), "against SDPA": _against_sdpa}
    rest: Columns = {"ceiling": share_of_ceiling, "target": _targets}
    return {"case": _name, **_comparison(named=False), **(gpu if on_gpu else {}), **others, **rest}


def _model_columns() -> Columns:
    return {
        "case": _name,
        "both sides": lambda row: f"{row['dtype']}, {'compiled' if row['compiled'] else 'eager'}",
        **_comparison(named=False),
        "against an embedding bag": lambda row: _ratio(row, "sparse_ratio"),
        "against eager float32": lambda row: _ratio(row, "plain_ratio"),
        "outside attention": lambda row: f"{row['outside_attention']:.0%}",
        "target": _targets,
    }


def _footprint_columns() -> Columns:
    return {
        "case": lambda row: _code(row["name"].removeprefix("footprint-")),
        "ms": lambda row: _ms(row, "ours"),
        "MB": lambda row: figure(row["resident_mb"]),
        "µs per node": lambda row: figure(1e3 * row["contenders"][row["ours"]]["ms"] / row["case"]["nodes"]),
        "kB per node": lambda row: figure(1e3 * row["resident_mb"] / row["case"]["nodes"]),
        "target": _targets,
    }


_STANDING = ("peer", "timed in", "fastest peer in", "its time over Weaver's", "left out because")


def _standings(rows: list[Row]) -> list[Row]:
    """For each peer, how it did over all operator cases."""
    ratios: defaultdict[str, list[float]] = defaultdict(list)
    reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for name, figures in row["contenders"].items():
            if figures["side"] != "ours":
                ratios[name].append(figures["ms"] / row["contenders"][row["ours"]]["ms"])
        for name, reason in row["left_out"].items():
            reasons[name][_kind_of_reason(reason)] += 1
    wins = Counter(row.get("peer") for row in rows)
    cells = (
        (
            name,
            len(ratios[name]),
            "" if "oneDNN" in name else wins[name],
            " to ".join(dict.fromkeys(f"{figure(f(ratios[name]))}x" for f in (min, max))) if ratios[name] else "",
            "; ".join(f"{reason} ({count})" for reason, count in reasons[name].items()),
        )
        for name in sorted({*ratios, *reasons}, key=str.lower)
    )
    return [dict(zip(_STANDING, line, strict=True)) for line in cells]


def _kind_of_reason(reason: str) -> str:
    """The reason without its case's figures."""
    kinds = {
        "it would need": "it would not fit in memory",
        "it would visit": "the mask is too sparse for it",
        "the mask allows": "the mask is too dense for it",
    }
    return next((kind for start, kind in kinds.items() if reason.startswith(start)), reason[:100])


def _provenance(rows: list[Row]) -> str:
    def distinct(values: Iterator[str]) -> str:
        return ", ".join(sorted(set(values)))

    versions = distinct(f"{name} {version}" for row in rows for name, version in row["machine"]["versions"].items())
    command = "python -m bench run" if rows[0]["machine"]["device"] == "cpu" else "python -m bench.gpu_report"
    lines = [
        f"- Hardware: {distinct(row['machine']['hardware'] for row in rows)}",
        f"- Versions: {versions}",
        f"- Command: `{command}`, on {distinct(row['date'] for row in rows)}",
    ]
    ceilings = [(row["case"]["dtype"], row["ceiling"]) for row in rows if "ceiling" in row]
    if ceilings:
        dtypes = [dtype for dtype in ("float32", "bfloat16") if dtype in dict(ceilings)]
        gemms = [f"{d} GEMM {_span([c['gflops'] for dtype, c in ceilings if dtype == d])} GFLOP/s" for d in dtypes]
        lines.append(f"- Ceilings: {', '.join(gemms)}, copy {_span([c['gb_per_s'] for _, c in ceilings])} GB/s")
    return "\n".join(lines)


def _span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{pick(values):,.0f}" for pick in (min, max)))


def _summary(rows: list[Row]) -> str:
    targets = [(row, target) for row in rows for target in targets_of(row)]
    missed = [f"- {_name(row)}: {target.text}" for row, target in targets if not target.met]
    met = f"Weaver meets {len(targets) - len(missed)} of its {len(targets)} targets." + " It misses:\n" * bool(missed)
    return "\n".join([*_overall(rows), met, *missed])


def _overall(rows: list[Row]) -> list[str]:
    ratios = [row["ratio"] for row in rows if row["kind"] == "op" and "ratio" in row]
    if not ratios:
        return []
    return [
        f"Weaver is ahead of the fastest peer in {sum(ratio > 1 for ratio in ratios)} of {len(ratios)} operator cases.",
        f"The ratios run from {figure(min(ratios))}x to {figure(max(ratios))}x, "
        f"with a geometric mean of {figure(statistics.geometric_mean(ratios))}x.",
    ]


def _in_words(row: Row) -> str:
    case = row["case"]
    if row["kind"] == "model":
        return f"{MODEL_NAMES[case['model']]} training step, {case['nodes']:,} nodes, {row['dtype']}"
    what = {
        "kronecker_attention": f"Kronecker-{case['score'].capitalize()} attention",
        "attention_over_time": f"Attention over {case['steps']} steps",
    }.get(case["op"], OP_SECTIONS[Case(**case).name.partition("-")[0]])
    mask = f", {row['pairs'] / case['nodes']:.0f} neighbours each" if case["mask"] else ""
    return f"{what}, {case['nodes']:,} nodes{mask}, {case['dtype']}"


def _order(row: Row) -> tuple[object, ...]:
    case = row["case"]
    kind = case.get("op") or case["model"] + case["task"]
    rule = case.get("score") != "tanimoto", case.get("score"), case["mask"] is not None
    return kind, *rule, case["dtype"] != "float32", case["dtype"] or "", case["nodes"], row["name"]


def _outcome(row: Row) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in row.get("counts", {}).items())
    state = (
        f"**failed**: {row['error']}" if "error" in row else f"not run: {row['skipped']}" if "skipped" in row else ""
    )
    return "; ".join(filter(None, [state, counts])) or "passed"


def _targets(row: Row) -> str:
    return ", ".join(target.text if target.met else f"**{target.text} missed**" for target in targets_of(row))


def _ratio(row: Row, key: str = "ratio") -> str:
    return f"{figure(row[key])}x" if key in row else ""


def _against_sdpa(row: Row) -> str:
    times = {name: figures["ms"] for name, figures in row["contenders"].items()}
    return f"{figure(times['SDPA'] / times[row['ours']])}x" if "SDPA" in times else ""


def _of(row: Row, contender: str | None, key: str) -> str:
    value = row["contenders"].get(contender, {}).get(key)
    return "none" if value is None else figure(value)


def _figure(row: Row, side: str, key: str) -> str:
    return _of(row, row.get(side), key)


def _ms(row: Row, side: str) -> str:
    return _figure(row, side, "ms")


def _named_ms(row: Row, side: str) -> str:
    return (
        f"{_ms(row, side)} ({row[side].replace('weaver, ', '').replace('weaver', 'eager')})" if side in row else "none"
    )


def _name(row: Row) -> str:
    return _code(row["name"])


def _code(text: str) -> str:
    return f"`{text}`"
