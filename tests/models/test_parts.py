import json
from dataclasses import asdict, replace

import pytest
import torch
from torch.testing import assert_close

from weaver.errors import InputError
from weaver.models import MODELS, Recipe
from weaver.models.build import model_named
from weaver.models.corruption import MOST_HIDDEN, hide_readings, swap_profiles
from weaver.models.dropout import Dropout
from weaver.models.entmax import entmax15
from weaver.models.transition import rms_norm


def entmax_by_bisection(logits):
    z = logits.double() / 2
    high = z.amax(-1, keepdim=True)
    low = high - 1
    for _ in range(60):
        middle = (low + high) / 2
        too_much = (z - middle).relu().square().sum(-1, keepdim=True) > 1
        low, high = torch.where(too_much, middle, low), torch.where(too_much, high, middle)
    return (z - low).relu().square()


@pytest.mark.parametrize("size", [1, 2, 7, 32, 1000])
def test_entmax_matches_its_definition(size):
    torch.manual_seed(0)
    spreads = torch.logspace(-3, 3, 200)[:, None]
    one_leader = torch.cat([torch.linspace(0, 2.2, 200)[:, None], 0.03 * torch.randn(200, size - 1)], dim=1)
    logits = torch.cat([spreads * torch.randn(200, size), one_leader, torch.full((1, size), 1e4)])
    assert_close(entmax15(logits), entmax_by_bisection(logits).float(), atol=1e-6, rtol=1e-5)


def test_entmax_is_sparse_and_has_exact_gradients():
    assert entmax15(torch.tensor([2.0, 0.0, -torch.inf])).tolist() == [1, 0, 0]
    logits = 2 * torch.randn(6, 9, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(entmax15, logits.requires_grad_())
    assert torch.autograd.gradgradcheck(entmax15, logits)


def test_dropout_drops_its_rate_in_every_byte_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, x = Dropout(0.25), torch.ones(20_000, 8)
    assert_close((dropout(x) == 0).float().mean(0), torch.full((8,), 0.25), atol=0.015, rtol=0)  # 5 sigma
    assert_close(dropout(torch.ones(7, 9)).unique(), torch.tensor([0, 4 / 3]))
    assert not torch.equal(dropout(x), dropout(x))
    assert dropout.eval()(x) is x


def test_a_share_of_the_windows_loses_some_readings():
    torch.manual_seed(0)
    seen = torch.ones(4000, 50, 12, dtype=torch.bool)
    seen[:, 0] = False
    left = hide_readings(seen, 0.25)
    lost = 1 - left[:, 1:].float().mean((1, 2))
    assert not left[:, 0].any()
    assert (lost > 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert lost[lost > 0].mean().item() == pytest.approx(MOST_HIDDEN / 2, abs=0.03)
    assert hide_readings(seen, 0.0) is seen


def test_a_share_of_the_nodes_gets_the_whole_profile_of_another():
    torch.manual_seed(0)
    own = torch.arange(300.0)[:, None, None].expand(100, 300, 2, 5)
    swapped = swap_profiles(own, 0.125)
    assert torch.equal(swapped.amin((2, 3)), swapped.amax((2, 3)))
    assert (swapped != own).float().mean().item() == pytest.approx(0.125, abs=0.01)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("lstm", {}, "no model 'lstm'"),
        ("weaver", {"head": 2}, "'head' is not a setting"),
        ("weaver", {"heads": 3}, "must divide"),
        ("weaver", {"heads": 0}, "heads must be a whole number, at least 1"),
        ("weaver", {"heads": 2.0}, "whole number"),
        ("weaver", {"heads": True}, "whole number"),
        ("weaver", {"dropout": 1}, "below 1"),
        ("weaver", {"dropout": float("nan")}, "dropout"),
        ("weaver", {"score": "jaccard"}, "one of tanimoto"),
        ("weaver", {"attention": "no"}, "true or false"),
        ("ieeaformer", {"spatial_heads": 5}, "must divide"),
    ],
)
def test_bad_settings_are_named(name, overrides, message):
    with pytest.raises(InputError, match=message):
        model_named(name).config_type.from_dict(overrides)


@pytest.mark.parametrize("recipe", [model.recipe for model in MODELS.values()])
def test_a_recipe_survives_json(recipe):
    assert Recipe.from_dict(json.loads(json.dumps(asdict(recipe)))) == recipe


def rates(recipe, steps_per_epoch):
    optimizer = recipe.make_optimizer(torch.nn.Linear(1, 1))
    scheduler = recipe.make_scheduler(optimizer, steps_per_epoch)
    for _ in range(recipe.epochs * steps_per_epoch):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step()


def test_schedules():
    stepped = replace(MODELS["ieeaformer"].recipe, milestones=(1, 2), epochs=3)
    assert list(rates(stepped, 2)) == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5, 1e-5])
    cycle = list(rates(Recipe(epochs=2), 50))
    assert max(cycle) == pytest.approx(3e-3, rel=1e-3)
    assert 0 < cycle[-1] < cycle[0] < 2e-4
    assert next(rates(Recipe(epochs=1), 1)) > 1e-3


def test_the_short_rms_norm_agrees_with_torchs():
    torch.manual_seed(0)
    x = (torch.randn(50, 64) * torch.logspace(-4, 4, 50)[:, None]).bfloat16().requires_grad_()
    exact, direction = x.detach().double().requires_grad_(), torch.randn(50, 64).bfloat16()
    ours, torchs = rms_norm(x), torch.nn.functional.rms_norm(exact, (64,), eps=1e-6)
    ours.backward(direction), torchs.backward(direction.double())
    for actual, expected in ((ours, torchs), (x.grad, exact.grad)):
        assert ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max() < 2**-6  # a few roundings of 2^-8


def test_some_sensors_of_the_damaged_windows_fall_silent():
    torch.manual_seed(0)
    seen = hide_readings(torch.ones(2000, 50, 24, dtype=torch.bool), 0.25, silent=0.125)
    assert (~seen.any(2)).float().mean() == pytest.approx(0.25 * 0.125, rel=0.15)
