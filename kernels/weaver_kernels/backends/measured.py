"""Which GPU backend `auto` tries first: the one that was faster at the nearest measured shape."""

import functools
import math

from weaver_kernels.backends.interface import Need

# (op, score, masked, dtype, head width, nodes, the faster backend), written by `python -m bench report`.
# <generated order>
FASTER: tuple[tuple[str, str, bool, str, int, int, str], ...] = ()
# </generated order>


@functools.lru_cache(maxsize=1024)
def gpu_order(need: Need, nodes: int) -> tuple[str, ...]:
    """Triton comes first for any kind of call on which the two have not been compared."""
    kind = need.op, need.score, need.masked, str(need.dtype).removeprefix("torch.")
    distances = [
        (abs(math.log(width / need.depth)) + abs(math.log(size / max(nodes, 1))), faster)
        for *measured, width, size, faster in FASTER
        if tuple(measured) == kind
    ]
    return ("cuda", "triton") if distances and min(distances)[1] == "cuda" else ("triton", "cuda")
