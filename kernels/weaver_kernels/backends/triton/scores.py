"""Launches of `tanimoto_scores`."""

from torch import Tensor

from weaver_kernels.backends.interface import Scores
from weaver_kernels.backends.triton import launch, tiles
from weaver_kernels.backends.triton.kernels import scores as kernels
from weaver_kernels.backends.triton.launch import Plan


def forward(call: Scores, out: Tensor) -> None:
    _start("scores_forward", call, out)


def backward(call: Scores, d_out: Tensor, d_q: Tensor, d_k: Tensor) -> None:
    _start("scores_backward", call, d_out, d_q=d_q, d_k=d_k)


def _start(name: str, call: Scores, matrix: Tensor, **gradients: Tensor) -> None:
    """`matrix` (B,S,M,N) holds the scores or their gradient."""
    queries, keys = matrix.shape[2:]
    precision, nodes = launch.precision(call.q.dtype), max(queries, keys)
    family = tiles.family(None, nodes, call.q.shape[3], 0, precision)
    depth = tiles.split(call.q.shape[3], family)
    chosen = tiles.choose(tiles.Work(name, family, depth.chunk, 0, precision, launch.is_hopper(matrix.device)), nodes)
    if gradients:
        kernel, per_slice = kernels.differentiate, launch.blocks(queries, chosen.own) + launch.blocks(keys, chosen.own)
    else:
        kernel, per_slice = kernels.score, launch.blocks(queries, chosen.own) * launch.blocks(keys, chosen.other)
    vectors = {key: launch.rows(x.unsqueeze(3), depth) for key, x in {"q": call.q, "k": call.k, **gradients}.items()}
    # As rows of one column each, so that the layout is the same for every N.
    entries = launch.rows(matrix[:, :, :, None, :1], tiles.Split(1, 1, 1))
    plan = launch.constant(Plan, chosen.own, chosen.other, precision, exact_weights=True)
    launch.start(
        kernel, chosen, vectors["q"].start, keys, per_slice, matrix=entries, eps=call.eps, plan=plan, **vectors
    )
