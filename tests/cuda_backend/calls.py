"""Descriptions of contiguous calls, which take no memory at any size."""

import torch

from weaver_kernels.backends.interface import Call, Tensors


def described(op, *, b=2, s=1, m=None, n=20, h=4, d=16, dv=None, p=12, dt=16, dtype=torch.bfloat16, **fields):
    m, dv = m or n, dv or d
    shapes = {"q": (b, s, m, h, d), "k": (b, s, n, h, d)}
    if op == "tanimoto_scores":
        shapes = {"q": (b, s, m, 1, d), "k": (b, s, n, 1, d), "out": (b, s, 1, m, 1, n)}
    elif op == "masked_attention":
        shapes |= {"v": (b, s, 1, n, h, dv), "out": (b, s, 1, m, h, dv)}
    else:
        shapes |= {
            "v": (b, 1, p, n, h, dv),
            "out": (b, 1, p, m, h, dv),
            "q_t": (b, 1, p, h, dt),
            "k_t": (b, 1, p, h, dt),
        }
    layouts = {prefix + name: layout(shape, dtype) for name, shape in shapes.items() for prefix in ("", "d_")}
    layouts |= {name: layout((1,) * 5, torch.float32) for name in Tensors._fields if fields.pop(name, False)}
    if fields.get("edges") is not None:
        layouts["mask_index"] = layout((m + n + 2 + 3 * fields["edges"],), torch.int32)
    score = "softmax" if op == "masked_attention" else "tanimoto"
    return Call(op, score, 1.0, 1.0, 1e-6, False, 0.0, None, True, torch.device("cpu"), Tensors(**layouts))._replace(
        **fields
    )


def layout(shape, dtype):
    x = torch.empty(shape, dtype=dtype, device="meta")
    return x.as_strided(shape, [stride * (size > 1) for size, stride in zip(shape, x.stride(), strict=True)])
