import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from weaver import SpatialMask, masked_attention


@given(st.integers(0, 70), st.floats(0, 1), st.integers(0, 99))
def test_every_form_holds_the_same_pairs(n, density, seed):
    allowed = torch.rand(n, n, generator=torch.Generator().manual_seed(seed)) < density
    mask = SpatialMask.from_dense(allowed)
    assert (mask.num_nodes, mask.num_edges) == (n, allowed.sum())
    neighbors = torch.where(allowed, torch.arange(n), -1)
    for same in (SpatialMask.from_edge_index(mask.to_edge_index(), n), SpatialMask.from_neighbors(neighbors)):
        assert torch.equal(same.to_dense(), allowed)
    edges = mask.edges()
    assert torch.equal(edges.row_offsets.diff(), allowed.sum(1))
    assert torch.equal(edges.column_offsets.diff(), allowed.sum(0))
    if (bits := mask.bits()) is not None:
        unpacked = (bits[..., None] >> torch.arange(32) & 1).flatten(2)[..., :n].bool()
        assert torch.equal(unpacked, torch.stack([allowed, allowed.T]))


def test_the_target_attends_to_the_source_and_duplicates_merge():
    mask = SpatialMask.from_edge_index(torch.tensor([[0, 0], [2, 2]], dtype=torch.int32), 3)
    assert mask.to_dense().nonzero().tolist() == [[2, 0]]
    assert mask.num_edges == 1


def test_a_mask_built_during_inference_serves_training():
    with torch.inference_mode():
        mask = SpatialMask.from_dense(torch.eye(3, dtype=torch.bool))
    x = torch.ones(3, 1, 2, requires_grad=True)
    masked_attention(x, x, x, pickle.loads(pickle.dumps(mask))).sum().backward()
    masked_attention(x, x, x, mask).sum().backward()
    assert torch.equal(x.grad, 2 * x)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: SpatialMask.from_dense(torch.ones(3, 3)), TypeError, "allowed must be a bool"),
        (lambda: SpatialMask.from_dense(torch.ones(3, 2).bool()), ValueError, "allowed must have shape"),
        (lambda: SpatialMask.from_edge_index(torch.ones(2, 1), 3), TypeError, "edge_index must be an integer"),
        (lambda: SpatialMask.from_edge_index(torch.ones(3, 2).long(), 3), ValueError, "edge_index must have shape"),
        (lambda: SpatialMask.from_edge_index(torch.tensor([[0], [3]]), 3), ValueError, "edge_index holds 3"),
        (lambda: SpatialMask.from_edge_index(torch.tensor([[-1], [0]]), 3), ValueError, "edge_index holds -1"),
        (lambda: SpatialMask.from_edge_index(torch.ones(2, 0).long(), 2.5), TypeError, "num_nodes"),
        (lambda: SpatialMask.from_edge_index(torch.ones(2, 0).long(), 2**40), ValueError, "num_nodes"),
        (lambda: SpatialMask.from_neighbors(torch.tensor([[-2]])), ValueError, "index holds -2"),
        (lambda: SpatialMask.from_neighbors(torch.tensor([0])), ValueError, "index must have 2 dimensions"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
