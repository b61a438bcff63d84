"""Scheduling calls on meta tensors, compiling their kernels without a GPU, and reading the machine code."""

import re
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

import torch
import triton

from weaver_kernels.backends.interface import Call, Tensors
from weaver_kernels.backends.triton import attention, configure, drivers, scores
from weaver_kernels.backends.triton.launch import Kernel
from weaver_kernels.backends.triton.schedule import Schedule
from weaver_kernels.mask_index import index_length, words_for

SHARED_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}
DTYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16, "tf32": torch.float32, "float32": torch.float32}


class Case(NamedTuple):
    """A forward and backward call. `steps` 0 is `masked_attention`, and `width` 0 is `tanimoto_scores`."""

    precision: str
    depth: int
    width: int
    steps: int = 0
    score: str = "softmax"
    pairs: str = "all"
    nodes: int = 207
    extras: str = ""  # any of bias, present, causal, dropout and weights, joined by +
    batch: int = 2
    heads: int = 4

    def __str__(self):
        return "-".join(map(str, self[:8])).rstrip("-")


def _layout(*shape, dtype=torch.float32):
    strides = torch.empty(shape, device="meta").stride()
    strides = [stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True)]
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


def call_of(case):
    b, n, h, dtype = case.batch, case.nodes, case.heads if case.width else 1, DTYPES[case.precision]
    q = _layout(b, 1, n, h, case.depth, dtype=dtype)
    edges = {"all": None, "bits": n * n // 2 + 1, "edges": 10 * n}[case.pairs]
    if case.width:
        op, score = "kronecker_attention" if case.steps else "masked_attention", case.score
        v = out = _layout(b, 1, case.steps or 1, n, h, case.width, dtype=dtype)
    else:
        op, score, v, out = "tanimoto_scores", "tanimoto", None, _layout(b, 1, 1, n, 1, n, dtype=dtype)
    q_t = _layout(b, 1, case.steps, h, case.depth, dtype=dtype) if case.steps else None
    pairs = (n, n) if edges is None else (1, edges)
    bias = _layout(1, 1, h, *pairs) if "bias" in case.extras else None
    weights = _layout(b, 1, h, *pairs) if "weights" in case.extras else None
    layouts = Tensors(
        **dict.fromkeys(("q", "k", "d_q", "d_k"), q),
        **dict.fromkeys(("v", "d_v"), v),
        **dict.fromkeys(("out", "d_out"), out),
        **dict.fromkeys(("q_t", "k_t", "d_q_t", "d_k_t"), q_t),
        **dict.fromkeys(("bias", "d_bias"), bias),
        **dict.fromkeys(("weights", "d_weights"), weights),
        present=_layout(b, 1, n, dtype=torch.bool) if "present" in case.extras else None,
        seed=_layout(1, dtype=torch.int64) if "dropout" in case.extras else None,
        mask_index=edges and _layout(index_length((n, n), edges), dtype=torch.int32),
        mask_bits=_layout(2 * n * words_for(n), dtype=torch.int32) if case.pairs == "bits" else None,
        log_sum_exp=_layout(b, 1, h, n) if score == "softmax" else None,
    )
    dropout = 0.1 if "dropout" in case.extras else 0.0
    return Call(
        op, score, 0.25, 1.0, 1e-6, "causal" in case.extras, dropout, edges, True, torch.device("cuda", 0), layouts
    )


def configuration_of(case, architecture=90):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32" if case.precision == "tf32" else "ieee"
    try:
        with mock.patch.object(drivers.Gpu, "architecture", lambda self, device: architecture):
            return configure(call_of(case))
    finally:
        matmul.fp32_precision = before


def schedules(case, architecture=90, configuration=None):
    """Of the forward and the backward pass."""
    op, call = attention if case.width else scores, call_of(case)
    both = [Schedule(call, configuration or configuration_of(case, architecture)) for _ in range(2)]
    op.forward(both[0])
    op.backward(both[1])
    return both


def kernels(case, architecture=90, configuration=None):
    both = schedules(case, architecture, configuration)
    return [Kernel.of(launch, tuple(schedule.pointers)) for schedule in both for launch in schedule.launches]


class Usage(NamedTuple):
    registers: int  # of each thread
    stack: int  # the bytes that spilled registers take
    spills_in_loops: int  # instructions that move them, in loops that use tensor cores
    shared: int


def _dump(compiled, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main_loops(compiled):
    """The instructions of each loop that multiplies on tensor cores and holds no other such loop."""
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", _dump(compiled, "-sass"))
    code = {int(address, 16): text for address, text in found}
    last_exit = max(address for address, text in code.items() if "EXIT" in text)  # slow paths stand after it
    jumps = [(re.search(r"\bBRA\b.*0x([0-9a-f]+)", text), address) for address, text in code.items()]
    spans = [(int(jump[1], 16), address) for jump, address in jumps if jump and int(jump[1], 16) < address < last_exit]
    loops = {(first, last): [code[at] for at in code if first <= at <= last] for first, last in spans}
    loops = {span: body for span, body in loops.items() if any("MMA" in text for text in body)}
    return [body for (first, last), body in loops.items() if not any(first < a and b < last for a, b in loops)]


def usage(compiled):
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", _dump(compiled, "--dump-resource-usage")).groups())
    loops = main_loops(compiled) if stack else []
    spills = sum(bool(re.search(r"\b(LDL|STL)\b", text)) for body in loops for text in body)
    return Usage(registers, stack, spills, compiled.metadata.shared)
