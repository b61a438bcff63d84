"""Compare each backend that can run here with the dense reference.

Outputs and gradients are held to the float64 oracle, under the tolerance of the project's own tests. The exit status
is 1 if any differs.
"""

import argparse

from weaver.benchmarks.case import Case
from weaver.cli.info import device_type_of
from weaver.errors import InputError

# Every kernel family in every dtype, then the optional arguments, at sizes that fill no tile. On a GPU, each line
# costs a few compilations.
CASES = (
    Case("kronecker_attention", 70, 2, heads=2),
    Case("kronecker_attention", 131, 1, heads=2, dtype="bfloat16"),
    Case("kronecker_attention", 67, 1, steps=5, heads=2, width=43, dtype="float16", score="softmax"),
    Case("kronecker_attention", 131, 1, steps=3, heads=2, mask="k3"),
    Case("kronecker_attention", 45, 2, steps=3, heads=2, dtype="bfloat16", score="cosine", mask="40pct"),
    Case("tanimoto_scores", 70, 2, heads=2, width=19),
    Case("tanimoto_scores", 131, 1, heads=2, dtype="bfloat16"),
    Case("masked_attention", 131, 1, steps=2, heads=2, width=38, dtype="bfloat16", mask="k3"),
    Case("masked_attention", 131, 1, steps=2, heads=2, width=19, dtype="float16", mask="k3"),
    Case("masked_attention", 70, 2, steps=2, heads=2, width=38, mask="40pct"),
    Case("attention_over_time", 5, 2, heads=2, width=19),
    Case("attention_over_time", 5, 2, heads=2, width=19, dtype="bfloat16"),
    Case("kronecker_attention", 70, 2, steps=3, heads=2, mask="k3", bias=True, present=True, causal=True),
    Case("kronecker_attention", 45, 2, steps=3, heads=2, dtype="bfloat16", bias=True, present=True),
    Case("masked_attention", 70, 2, steps=2, heads=2, mask="k3", bias=True, present=True, dropout=0.2, weights=True),
    Case("masked_attention", 70, 2, steps=2, heads=2, dtype="float16", bias=True, causal=True, dropout=0.2),
    Case("attention_over_time", 5, 2, heads=2, dtype="bfloat16", causal=True, dropout=0.2, weights=True),
)
BACKENDS = ("cpu", "triton", "cuda", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, help="check only this one, and fail if it cannot run")


def run(args: argparse.Namespace) -> None:
    import torch

    from weaver_kernels.backends import KERNEL_BACKENDS

    failures = 0
    for name in [args.backend] if args.backend else BACKENDS:
        device = "cpu" if name == "torch" else device_type_of(name)
        reason = KERNEL_BACKENDS[name].unavailable(torch.device(device)) if name in KERNEL_BACKENDS else None
        if reason and args.backend:
            raise InputError(f"the {name} backend cannot run: {reason}")
        print(f"{name}: unavailable: {reason}" if reason else f"{name}:")
        for case in () if reason else CASES:
            verdict = _verdict(case, name, device)
            failures += verdict.startswith("FAILED")
            print(f"  {case.name:<66}{verdict}", flush=True)
    if failures:
        print(f"{failures} failed.")
        raise SystemExit(1)
    print("Every backend that ran agrees with the reference.")


def _verdict(case: Case, backend: str, device: str) -> str:
    from weaver.benchmarks.problem import Problem
    from weaver.benchmarks.result import one_line
    from weaver_kernels import RefusedError

    try:
        deviations = Problem(case, device).deviations(backend)
    except RefusedError as error:
        return f"not covered: {str(error).partition(' call: ')[2]}"
    except Exception as error:  # a compiler's or a driver's; the other cases still say something
        return f"FAILED: {one_line(error)}"
    wrong = [f"{d.name} is off by {d.error:.2g}, over {d.tolerance:.2g}" for d in deviations if not d.ok]
    if wrong:
        return f"FAILED: {'; '.join(wrong)}"
    return f"ok, at {max(d.error / d.tolerance for d in deviations):.0%} of the tolerance"
