"""Time an operator at your own shape against PyTorch.

The result is first checked against the float64 oracle. Then Weaver and its peers are timed in turn, forward plus
backward, on the same inputs. For example:

  weaver bench --nodes 883 --batch 4
  weaver bench masked_attention --nodes 883 --neighbors 10 --heads 4 --width 38
"""

import argparse
import contextlib
import json
import math
import sys
from dataclasses import asdict

from weaver.benchmarks.case import DTYPES, OPS, Case, Effort
from weaver.errors import InputError

SIZES = {"nodes": 207, "batch": 8, "steps": 12, "heads": 8, "width": 16}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", choices=OPS, default="kronecker_attention", metavar="OP", help=", ".join(OPS))
    for name, default in SIZES.items():
        what = "of each head, " if name == "width" else ""
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{what}default {default}")
    parser.add_argument("--dtype", choices=DTYPES, default="float32")
    parser.add_argument("--score", choices=("tanimoto", "softmax", "cosine", "dot"), help="for kronecker_attention")
    parser.add_argument("--neighbors", type=int, metavar="K", help="mask each node to its K nearest, of random points")
    parser.add_argument("--bias", action="store_true", help="add a learned bias for each pair and head")
    parser.add_argument("--causal", action="store_true", help="attend only to earlier positions")
    parser.add_argument("--dropout", type=float, default=0.0, metavar="P", help="on the weights of softmax attention")
    parser.add_argument("--forward", action="store_true", help="leave out the backward pass")
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default the GPU if there is one")
    parser.add_argument("--seconds", type=float, default=3.0, help="of timing (default 3)")
    parser.add_argument("--no-compile", action="store_true", help="leave out the peers that take a while to compile")
    parser.add_argument("--keops", action="store_true", help="add KeOps, which takes a minute to compile")
    parser.add_argument("--json", action="store_true", help="print the measurements as JSON")


def run(args: argparse.Namespace) -> None:
    case = _case(args)

    import torch

    from weaver.benchmarks import machine
    from weaver.benchmarks.measure import measure
    from weaver.benchmarks.problem import Problem, WrongResult, least_bytes
    from weaver.benchmarks.result import OURS, PEER
    from weaver.machine import choose_device

    device = choose_device(args.device)
    needed, present = least_bytes(case), machine.memory_bytes(device)
    if needed > present:
        raise InputError(f"this shape needs {needed / 1e9:,.0f} GB, and the device has {present / 1e9:,.0f} GB")
    if device.index is not None:
        torch.cuda.set_device(device)
    if not args.json:
        print(f"On {machine.describe(device)}: checking, compiling and timing ...", flush=True)
    effort = Effort(args.seconds, compile=not args.no_compile, without=() if args.keops else Effort.without)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what peers print
            result = measure(Problem(case, device), effort)
    except WrongResult as error:
        raise SystemExit(f"weaver: not timed, because {error}") from None
    summary: dict[str, object] = {"ours": result.fastest(OURS), "peer": result.fastest(PEER)}
    summary |= {"ratio": result.ratio()} if result.compared else {}
    print(json.dumps({"case": asdict(case)} | result.to_json() | summary) if args.json else result)
    if result.error:
        raise SystemExit(f"weaver: {result.error}")


def _case(args: argparse.Namespace) -> Case:
    for name in (*SIZES, "neighbors"):
        value = getattr(args, name)
        if value is not None and value < 1:
            raise InputError(f"--{name} must be at least 1, not {value}")
    if not 0 <= args.seconds < math.inf:
        raise InputError(f"--seconds must be a finite number from 0, not {args.seconds}")
    if args.score and args.op != "kronecker_attention":
        raise InputError(f"--score is for kronecker_attention, not {args.op}")
    if args.neighbors and args.op not in ("kronecker_attention", "masked_attention"):
        raise InputError(f"--neighbors is for kronecker_attention and masked_attention, not {args.op}")
    if (args.bias or args.causal) and args.op in ("kronecker_matmul", "tanimoto_scores"):
        raise InputError(f"--bias and --causal are for attention, not {args.op}")
    if args.dropout and (args.op not in ("masked_attention", "attention_over_time") or not 0 < args.dropout < 1):
        raise InputError("--dropout is a share below 1, for masked_attention and attention_over_time")
    if (args.neighbors or 0) > args.nodes:
        raise InputError(f"--neighbors ({args.neighbors}) cannot exceed --nodes ({args.nodes})")
    return Case(
        args.op,
        **{name: getattr(args, name) for name in SIZES},
        dtype=args.dtype,
        score=args.score or "tanimoto",
        mask=f"k{args.neighbors}" if args.neighbors else None,
        backward=not args.forward,
        bias=args.bias,
        causal=args.causal,
        dropout=args.dropout,
    )
