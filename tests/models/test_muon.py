import copy

import pytest
import torch
from torch.testing import assert_close

from tests.models.helpers import make_model
from weaver.models import Recipe
from weaver.models.muon import Muon, orthogonalized

RATES = {"lr": 0.01, "weight_decay": 0.2}


def test_steps_are_those_of_torchs_muon_and_adamw():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((24, 8), (24, 8), (6, 30), (8,), (5, 3))]
    ours, theirs = ([torch.nn.Parameter(x.clone()) for x in start] for _ in range(2))
    optimizers = (
        Muon(ours[:3], ours[3:], **RATES),
        torch.optim.Muon(theirs[:3], adjust_lr_fn="match_rms_adamw", **RATES),
        torch.optim.AdamW(theirs[3:], **RATES),
    )
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for first, one, other in zip(start[:3], ours, theirs, strict=False):
        assert (one - other).norm() < 0.03 * (other - first).norm()  # torch's products are in bfloat16
    assert_close(ours[3:], theirs[3:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 40, 10), (1, 10, 40), (3, 1, 7)], ids=str)
def test_singular_values_come_near_one_whatever_the_scale(shape, dtype):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for scale in (1e-4, 1e4):
        values = torch.linalg.svdvals(orthogonalized(scale * matrices, dtype).float())
        assert 0.6 < values.min() <= values.max() < 1.25
    assert not orthogonalized(torch.zeros(shape), dtype).any()


@pytest.mark.parametrize("name", ["weaver", "ieeaformer"])
def test_every_parameter_with_a_gradient_moves_and_the_readout_is_left_to_adamw(name):
    model = make_model(name)
    before = copy.deepcopy(model)
    optimizer = Recipe(optimizer="muon", weight_decay=0).make_optimizer(model)
    frozen = model.hidden_matrices()[0]
    for parameter in model.parameters():
        parameter.grad = None if parameter is frozen else torch.randn_like(parameter)
    optimizer.step()
    for old, new in zip(before.parameters(), model.parameters(), strict=True):
        assert torch.equal(old, new) == (new is frozen)
    assert "exp_avg" in optimizer.state[model.readout.weight]
    assert set(optimizer.state[model.hidden_matrices()[1]]) == {"momentum"}
