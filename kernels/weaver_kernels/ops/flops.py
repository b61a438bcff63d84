"""What `FlopCounterMode` counts for the registered ops."""

import math

from weaver_kernels.ops.arguments import Arguments


def count_flops(call: Arguments) -> int:
    """Of the products, over allowed pairs. The backward pass takes two for each, and computes the scores again."""
    inputs = call.inputs
    q, k, v = inputs.q, inputs.k, inputs.v
    if v is None:
        scoring, applying = math.prod(q.shape) * k.shape[-2], 0
    else:
        pairs = q.shape[-3] * k.shape[-3] if inputs.mask is None else inputs.mask.num_edges
        steps = v.shape[1] if call.options.op == "kronecker_attention" else 1
        scoring, applying = pairs * q.shape[-1], pairs * steps * v.shape[-1]
        if inputs.q_t is not None:
            _, out_steps, _, depth = inputs.q_t.shape
            scoring += out_steps * steps * depth
            applying = out_steps * (pairs + steps * k.shape[-3]) * v.shape[-1]
        heads = math.prod(inputs.batch) * q.shape[-2]
        scoring, applying = heads * scoring, heads * applying
    return 2 * (scoring + applying if call.upstream is None else 3 * scoring + 2 * applying)
