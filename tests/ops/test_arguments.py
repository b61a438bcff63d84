"""Bad arguments are named before any native code runs."""

import pytest
import torch

from tests.contract.harness import Harness
from weaver import SpatialMask, kronecker_attention, kronecker_matmul, masked_attention, tanimoto_scores

ones = torch.ones
ring = SpatialMask.from_neighbors(torch.tensor([[1], [2], [0]]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q_t": ones(1, 3, 2)}, ValueError, r"q_t must have shape \(B, Pq, H, Dt\)"),
        ({"k_t": ones(1, 4, 2, 16)}, ValueError, "k_t .* P = 4, but v has 3"),
        ({"q_s": ones(2, 21, 2, 16)}, ValueError, "q_s .* B = 2"),
        ({"k_s": ones(1, 20, 2, 16)}, ValueError, "k_s .* N = 20"),
        ({"k_s": ones(1, 21, 2, 15)}, ValueError, "k_s .* Ds = 15, but q_s has 16"),
        ({"v": ones(1, 3, 21, 2, 0)}, ValueError, "v must have a head width"),
        ({"v": ones(1, 3, 21, 2, 16).half()}, TypeError, "v is torch.float16"),
        ({"v": ones(1, 3, 21, 2, 16).long()}, TypeError, "v must be float32"),
        ({"v": ones(1, 3, 21, 2, 16).to_sparse()}, TypeError, "v must be a dense"),
        ({"v": ones(1, 3, 21, 2, 16).numpy()}, TypeError, "v must be a tensor"),
        ({"v": ones(1, 3, 21, 2, 16, device="meta")}, ValueError, "v is on meta"),
        ({"score": "jaccard"}, ValueError, "score must be one of"),
        ({"scale": ones(())}, TypeError, "scale must be a number"),
        ({"scale": float("nan")}, ValueError, "scale must be finite"),
        ({"eps": 0}, ValueError, "eps must be at least"),
        ({"mask": ones(21, 21, dtype=torch.bool)}, TypeError, "mask must be a SpatialMask"),
        ({"mask": ring}, ValueError, "mask has 3 nodes"),
        ({"k_t": None}, TypeError, "k_t must be a tensor"),
        ({"scale": [1.0]}, TypeError, "scale must be a number"),
        ({"bias": ones(3, 21, 21)}, ValueError, r"bias must have shape \(..., H, M, N\)"),
        ({"bias": ones(2, 21, 21).bool()}, TypeError, "bias must be float32"),
        ({"present": ones(1, 21)}, TypeError, "present must be bool"),
        ({"present": ones(2, 21).bool()}, ValueError, "present must have shape"),
        ({"present": ones(1, 1).bool()}, ValueError, "present must have shape"),
    ],
)
def test_kronecker_attention(change, error, message):
    inputs = Harness("cpu", "cpu").kronecker_inputs()
    kronecker_attention(**inputs)  # a plan for the sound call must not let the other through
    with pytest.raises(error, match=message):
        kronecker_attention(**inputs | change)


def test_a_mask_of_another_size_with_an_index_of_the_same_length():
    q, k = ones(4, 1, 2), ones(2, 1, 2)
    masked_attention(q, k, k, SpatialMask.from_dense(torch.eye(4, 2, dtype=torch.bool)))
    with pytest.raises(ValueError, match="mask has 4 nodes and 2 queries"):
        masked_attention(q, k, k, SpatialMask.from_dense(torch.eye(2, 4, dtype=torch.bool)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: masked_attention(ones(3, 4), ones(3, 4), ones(3, 4)), "q must have shape"),
        (lambda: masked_attention(ones(2, 3, 1, 4), ones(3, 1, 4), ones(3, 1, 4)), "k .* batch shape"),
        (lambda: masked_attention(ones(3, 1, 4), ones(3, 1, 4), ones(2, 1, 4)), "v .* N = 2"),
        (lambda: masked_attention(ones(5, 1, 4), ones(3, 1, 4), ones(3, 1, 4), ring), "mask has 3 nodes"),
        (lambda: masked_attention(*ones(3, 3, 1, 4), ring.to("meta")), "mask is on meta"),
        (lambda: masked_attention(*ones(3, 3, 1, 4), ring, bias=ones(1, 1)), r"bias must have shape \(..., E, H\)"),
        (lambda: masked_attention(*ones(3, 3, 1, 4), dropout=1.5), "dropout must be from 0 to 1"),
        (lambda: tanimoto_scores(ones(4), ones(3, 4)), "q must have shape"),
        (lambda: tanimoto_scores(ones(3, 4), ones(3, 5)), "k .* D = 5"),
        (lambda: tanimoto_scores(ones(2, 3, 4), ones(3, 3, 4)), "do not broadcast"),
        (lambda: kronecker_matmul(ones(1, 1, 2, 3), ones(1, 1, 5, 5), ones(1, 2, 5, 1, 4)), "a_t must have shape"),
        (lambda: kronecker_matmul(ones(1, 1, 2, 2), ones(3, 1, 5, 5), ones(2, 2, 5, 1, 4)), "a_s must have shape"),
    ],
)
def test_other_ops(call, message):
    with pytest.raises(ValueError, match=message):
        call()
