"""Which GPU backend `auto` tries first."""

from weaver_kernels.backends.interface import Need


def gpu_order(need: Need, nodes: int) -> tuple[str, ...]:
    return "triton", "cuda"
