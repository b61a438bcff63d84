import contextlib
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from weaver import SpatialMask, masked_attention
from weaver_kernels import mask_index


def without_the_library():
    return mock.patch.object(mask_index, "_library", return_value=None)


either_route = pytest.mark.parametrize("route", [contextlib.nullcontext, without_the_library], ids=["native", "torch"])


def bit_matrix(words, rows, columns):
    return (words.view(rows, -(-columns // 32), 1) >> torch.arange(32) & 1).flatten(1)[:, :columns].bool()


def visiting_orders(mask):
    return mask._index[sum(map(len, mask.edges())) :].split([mask.num_queries, mask.num_nodes])


@either_route
@given(m=st.integers(0, 70), n=st.none() | st.integers(0, 70), density=st.floats(0, 1), seed=st.integers(0, 99))
def test_every_form_holds_the_same_pairs(route, m, n, density, seed):
    n, generator = m if n is None else n, torch.Generator().manual_seed(seed)
    allowed = (torch.rand(n, m, generator=generator) < density**2).T
    pairs, by_column = allowed.nonzero(), allowed.T.nonzero()
    edge_index = pairs.T.flip(0)
    shuffled = edge_index[:, torch.randperm(len(pairs), generator=generator)]
    with route():
        masks = (
            SpatialMask.from_dense(allowed),
            SpatialMask.from_edge_index(torch.cat([shuffled, shuffled[:, ::3]], 1), n, m),
            SpatialMask.from_neighbors(torch.where(allowed, torch.arange(n), -1).flip(1), n),
        )
        assert torch.equal(shuffled[:, masks[0].edge_order(shuffled)], edge_index)
    for mask in masks:
        assert (mask.num_queries, mask.num_nodes, mask.num_edges) == (m, n, len(pairs))
        assert torch.equal(mask.to_dense(), allowed)
        assert torch.equal(mask.to_edge_index(), edge_index)
        edges = mask.edges()
        assert edges.row_offsets.tolist() == [0, *allowed.sum(1).cumsum(0).tolist()]
        assert edges.column_offsets.tolist() == [0, *allowed.sum(0).cumsum(0).tolist()]
        assert torch.equal(edges.queries, by_column[:, 1])
        assert torch.equal(pairs[edges.positions].flip(1), by_column)
        assert [sorted(order.tolist()) for order in visiting_orders(mask)] == [list(range(m)), list(range(n))]
        if len(pairs) * 64 >= m * n:
            by_query, by_key = mask._bits.tensor_split([m * -(-n // 32)])
            assert torch.equal(bit_matrix(by_query, m, n), allowed)
            assert torch.equal(bit_matrix(by_key, n, m), allowed.T)


def test_nodes_that_are_visited_together_share_their_neighbours():
    points = torch.rand(1024, 2, generator=torch.Generator().manual_seed(0))
    neighbors = torch.cdist(points, points).topk(10, largest=False).indices
    order, _ = visiting_orders(SpatialMask.from_neighbors(neighbors))
    distinct = sum(len(neighbors[cluster].unique()) for cluster in order.split(32))
    assert distinct < 2.5 * 1024  # about 8.6 for each node in the given order, and 1 at best


@either_route
@pytest.mark.parametrize(
    ("sources", "targets", "message"),
    [
        ([0, 2, 2], [1, 1, 1], "repeats the edge from 2 to 1"),
        ([0, 1, 1], [1, 1, 2], "the same edges"),
        ([0, 2, 1], [1, 1, 0], "the same edges"),
        ([0, 2], [1, 1], "the same edges"),
    ],
)
def test_edge_order_takes_only_the_masks_own_edges(route, sources, targets, message):
    mask = SpatialMask.from_edge_index(torch.tensor([[0, 2, 1], [1, 1, 2]]), 3)
    with route(), pytest.raises(ValueError, match=message):
        mask.edge_order(torch.tensor([sources, targets]))


def test_a_mask_can_be_built_inside_a_transform():
    def total(x):
        return masked_attention(x, x, x, SpatialMask.from_dense(torch.eye(3, dtype=torch.bool))).sum()

    assert torch.equal(torch.func.grad(total)(torch.ones(3, 1, 2)), torch.ones(3, 1, 2))


def test_a_mask_pickled_without_a_visiting_order_opens():
    index = torch.tensor([0, 1, 1, 0, 0, 1, 1, 0, 0], dtype=torch.int32)  # of two nodes, 0 attends to 1
    mask = SpatialMask.__new__(SpatialMask)
    mask.__dict__.update(num_nodes=2, _index=index, _bits=torch.tensor([2, 0, 0, 1], dtype=torch.int32))
    x = torch.tensor([3.0, 5.0]).view(2, 1, 1)
    assert masked_attention(x, x, x, pickle.loads(pickle.dumps(mask))).flatten().tolist() == [5, 0]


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
        (lambda: SpatialMask.from_dense(torch.ones(3).bool()), ValueError, "allowed must have shape"),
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
