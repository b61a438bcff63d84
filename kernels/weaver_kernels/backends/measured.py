"""Which GPU backend `auto` tries first: the one that was faster at the nearest measured shape."""

import math

from weaver_kernels.backends.interface import Call

# (op, score, masked, dtype, head width, nodes, the faster backend), written by `python -m bench report`.
# <generated order>
FASTER: tuple[tuple[str, str, bool, str, int, int, str], ...] = ()
# </generated order>


def fastest_first(names: tuple[str, ...], call: Call) -> list[str]:
    """The order is kept for any kind of call on which the backends have not been compared."""
    q, k = call.layouts.q, call.layouts.k
    kind = call.op, call.score, call.edges is not None, str(q.dtype).removeprefix("torch.")
    distances = [
        (abs(math.log(width / q.shape[4])) + abs(math.log(size / k.shape[2])), faster)
        for *measured, width, size, faster in FASTER
        if tuple(measured) == kind
    ]
    return sorted(names, key=lambda name: bool(distances) and name != min(distances)[1])
