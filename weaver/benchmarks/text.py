"""A measured row, for the terminal."""

from typing import Any


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def share_of_ceiling(row: dict[str, Any]) -> str:
    """Against whichever of the two limits is the nearer."""
    limit = max(row["share"], key=row["share"].get)
    return f"{row['share'][limit]:.0%} of {limit.replace('gemm', 'GEMM')}"


def row_lines(row: dict[str, Any]) -> list[str]:
    lines = [row["name"]]
    for name, figures in sorted(row.get("contenders", {}).items(), key=lambda item: item[1]["ms"]):
        extras = [f"±{figures['spread']:.0%} of {figures['samples']}" if figures["samples"] > 1 else "once"]
        extras += [f"{figure(figures['eager_ms'])} ms without a CUDA graph"] if "eager_ms" in figures else []
        extras += [f"peak {figure(figures['peak_mb'])} MB"] if "peak_mb" in figures else []
        lines.append(f"  {name:<24}{figure(figures['ms']):>9} ms   {', '.join(extras)}")
    lines += [f"  {name:<24}left out: {reason}" for name, reason in row.get("left_out", {}).items()]
    if "ratio" in row:
        onednn = f"; {row['onednn_ratio']:.2f}x that of {row['onednn']}" if "onednn" in row else ""
        lines.append(f"  Weaver runs at {row['ratio']:.2f}x the speed of the fastest peer ({row['peer']}){onednn}")
    if "share" in row:
        gemm, copy, ceiling = row["share"]["gemm"], row["share"]["copy"], row["ceiling"]
        lines.append(
            f"  That is {gemm:.0%} of the best GEMM rate here ({ceiling['gflops']:,.0f} GFLOP/s) "
            f"and {copy:.0%} of the copy rate ({ceiling['gb_per_s']:,.0f} GB/s)"
        )
    return lines
