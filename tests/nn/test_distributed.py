"""Masked layers on two ranks, which meet over the loopback interface."""

import pytest
import torch
from torch import distributed, multiprocessing, nn
from torch.distributed.checkpoint import state_dict as sharded
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from tests.nn.helpers import allowed_pairs, make_input, make_layer, make_mask

pytestmark = pytest.mark.skipif(not distributed.is_available(), reason="this torch has no torch.distributed")


def make_model(seed):
    """Seeds 0 and 1 give masks with different numbers of edges."""
    return nn.Sequential(make_layer("kronecker", make_mask(seed=seed)), make_layer("spatial", make_mask(seed=seed)))


def test_the_state_dict_tools_of_sharded_training_carry_the_mask():
    saved, loaded = make_model(0), make_model(1)
    assert saved[0].mask.num_edges != loaded[0].mask.num_edges
    sharded.set_model_state_dict(torch.compile(loaded), sharded.get_model_state_dict(saved))
    assert torch.equal(loaded(make_input()), saved(make_input()))


def on_each_rank(rank, meeting):
    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    x, expected = make_input(), make_model(0)(make_input())

    model = DistributedDataParallel(make_model(rank))
    for _ in range(2):
        output = model(x)
        output.sum().backward()
        assert_close(output, expected)
    sharded.set_model_state_dict(model, sharded.get_model_state_dict(make_model(1)))
    assert_close(model(x), make_model(1)(x))

    assert DistributedDataParallel(make_layer("spatial", make_mask() if rank else None)).module.mask is None

    own = make_model(rank)
    own._ddp_params_and_buffers_to_ignore = ["1.mask_edge_index"]
    DistributedDataParallel(own)
    assert torch.equal(own[0].mask.to_dense(), allowed_pairs(seed=0))
    assert torch.equal(own[1].mask.to_dense(), allowed_pairs(seed=rank))

    whole = sharded.get_model_state_dict(
        fully_shard(make_model(0)), options=sharded.StateDictOptions(full_state_dict=True)
    )
    other = fully_shard(make_model(1))
    from_rank_0 = sharded.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    sharded.set_model_state_dict(other, {} if rank else whole, options=from_rank_0)
    assert_close(other(x), expected)
    distributed.destroy_process_group()


def test_ddp_and_fsdp_give_every_rank_the_masks_of_rank_0(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    multiprocessing.spawn(on_each_rank, (tmp_path / "meeting",), nprocs=2)
