"""Recording the backend's launches on meta tensors, and compiling them as Triton would on a GPU."""

import re
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from weaver import SpatialMask
from weaver_kernels.backends import triton as backend
from weaver_kernels.backends.interface import Attention, Gradients, Outputs, Scores
from weaver_kernels.backends.triton import launch, tiles

SHARED_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "tf32": torch.float32, "ieee": torch.float32}


class Case(NamedTuple):
    """A forward and backward call. `steps` 0 is `masked_attention`, and `width` 0 is `tanimoto_scores`."""

    precision: str
    depth: int
    width: int
    steps: int = 0
    score: str = "softmax"
    pairs: str = "all"
    nodes: int = 207
    batch: int = 2
    heads: int = 4

    def __str__(self):
        return "-".join(map(str, self[:7]))


def launches(case, capability=90):
    recorded = []
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if case.precision == "tf32" else "ieee"
    try:
        with (
            mock.patch.object(launch, "run", recorded.append),
            mock.patch.object(launch, "is_hopper", lambda device: capability == 90),
            tiles.override(tiled_from_density=0.0 if case.pairs == "bits" else 2.0),
        ):
            (_call_attention if case.width else _call_scores)(case)
    finally:
        matmul.fp32_precision = before
    return recorded


def _empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def _call_attention(case):
    b, n, h, dtype = case.batch, case.nodes, case.heads, DTYPES[case.precision]
    q, v = _empty(b, 1, n, h, case.depth, dtype=dtype), _empty(b, 1, case.steps or 1, n, h, case.width, dtype=dtype)
    temporal = _empty(b, h, case.steps, case.steps)
    mask = None
    if case.pairs != "all":
        reach = n // 32 + 1 if case.pairs == "bits" else 1
        mask = SpatialMask.from_neighbors((torch.arange(n)[:, None] + torch.arange(reach)) % n)
    call = Attention(q, q, v, temporal if case.steps else None, mask, case.score, 0.25, 1e-6)
    outputs = Outputs(v, _empty(b, 1, h, n))
    backend.attention_forward(call, outputs)
    backend.attention_backward(call, outputs, v, Gradients(q, q, v, temporal))


def _call_scores(case):
    sizes, dtype = (case.batch, case.heads, case.nodes), DTYPES[case.precision]
    q, matrix = _empty(*sizes, case.depth, dtype=dtype), _empty(*sizes, case.nodes, dtype=dtype)
    backend.scores_forward(Scores(q, q, 1e-6), matrix)
    backend.scores_backward(Scores(q, q, 1e-6), matrix, q, q)


def _bind(described, capability):
    """Triton's own binder, so that arguments are specialised exactly as in a real launch."""
    compiler = make_backend(GPUTarget("cuda", capability, 32))
    bind = create_function_from_signature(described.kernel.signature, described.kernel.params, compiler)
    options = {"num_warps": described.tiles.warps, "num_stages": described.tiles.stages}
    return compiler, *bind(**described.arguments, **options)


def compilation_key(described):
    _, _, specialisation, options = _bind(described, 90)
    return described.kernel.__name__, tuple(specialisation), str(options)


def compile_for(described, capability):
    compiler, bound, specialisation, given = _bind(described, capability)
    options, *source = described.kernel._pack_args(compiler, given, bound, specialisation, given)
    return triton.compile(ASTSource(described.kernel, *source), target=compiler.target, options=options.__dict__)


def registers_and_stack(compiled):
    """For each thread. The stack, in bytes, is where spilled registers go."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))
