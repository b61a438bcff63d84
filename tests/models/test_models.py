import copy
import json

import pytest
import torch
from torch.testing import assert_close

from tests.models.helpers import TASK, VARIANTS, make_model, make_window
from tests.nn.helpers import allowed_pairs
from weaver import SpatialMask, use_backend
from weaver.errors import InputError
from weaver.models import IEEAFormer, IEEAFormerConfig, Task, Weaver, WeaverConfig, restore_model

every_variant = pytest.mark.parametrize(("name", "overrides"), VARIANTS, ids=str)
both_models = pytest.mark.parametrize("name", ["weaver", "ieeaformer"])


def loss_and_gradients(model, window):
    """Fails if any parameter has no part in the loss, as DDP would."""
    torch.manual_seed(5)  # the same dropout every time
    loss = (model(*window) - 1).square().mean()
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


@every_variant
def test_kernels_give_the_loss_and_gradients_of_the_dense_reference(name, overrides):
    model, (readings, *rest) = make_model(name, **overrides), make_window()
    with use_backend("reference"):
        expected = loss_and_gradients(copy.deepcopy(model).double(), (readings.double(), *rest))
    with use_backend("cpu"):
        actual = loss_and_gradients(model, (readings, *rest))
    assert_close(actual, [value.float() for value in expected])


@both_models
@pytest.mark.parametrize(
    "task", [Task(1, 1, 1, 288), Task(2, 24, 3, 1), Task(3, 2, 30, 96), Task(5, 12, 12, None)], ids=str
)
def test_any_task_under_autocast(name, task):
    with torch.autocast("cpu", torch.bfloat16):
        model, window = make_model(name, task), make_window(task)
        forecast = model(*window)
        results = loss_and_gradients(model, window)
    assert (forecast.shape, forecast.dtype) == ((3, task.horizon, task.num_nodes), torch.float32)
    assert all(result.isfinite().all() for result in results)


@both_models
def test_unobserved_readings_are_ignored(name):
    model, (readings, observed, *calendar) = make_model(name), make_window()
    expected = loss_and_gradients(model, (readings, observed, *calendar))
    gaps = readings.masked_fill(~observed, torch.nan)
    assert_close(loss_and_gradients(model, (gaps, observed, *calendar)), expected, atol=0, rtol=0)
    assert_close(loss_and_gradients(model, (gaps, None, *calendar)), expected, atol=0, rtol=0)


@both_models
def test_a_forecast_does_not_depend_on_its_batch(name):
    model, window = make_model(name).eval(), make_window()
    assert_close(model(*(part[1:2] for part in window)), model(*window)[1:2])


@both_models
def test_a_training_step_compiles_as_one_graph(name):
    model = make_model(name)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(loss_and_gradients(compiled, make_window()), loss_and_gradients(model, make_window()))


@every_variant
def test_restored_from_description_and_state_dict(name, overrides):
    safetensors = pytest.importorskip("safetensors.torch")
    model = make_model(name, **overrides)
    model(*make_window())  # moves BatchNorm's statistics
    description, state = json.dumps(model.describe()), safetensors.save(model.state_dict())
    random_state = torch.get_rng_state()
    restored = restore_model(json.loads(description), safetensors.load(state))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(restored(*make_window()), model.eval()(*make_window()))


@both_models
def test_weights_that_do_not_fit_are_refused(name):
    model = make_model(name, **({"graph": "road"} if name == "weaver" else {}))
    description, state = model.describe(), model.state_dict()
    with pytest.raises(InputError, match="has no mask"):
        restore_model(description, {key: value for key, value in state.items() if "mask_" not in key})
    for change in ({"num_nodes": 8}, {"history": 6}):
        with pytest.raises(InputError, match="do not fit") as refusal:
            restore_model(description | {"task": description["task"] | change}, state)
        assert "\n" not in str(refusal.value)
    with pytest.raises(InputError, match="incomplete"):
        restore_model({"name": name}, state)


@both_models
def test_a_wrong_window_is_named(name):
    model, (readings, observed, time_of_day, weekday) = make_model(name), make_window()
    with pytest.raises(ValueError, match="readings must be"):
        model(readings.mT, observed, time_of_day, weekday)
    with pytest.raises(ValueError, match="observed must be"):
        model(readings, observed.float(), time_of_day, weekday)
    with pytest.raises(ValueError, match="time_of_day must be"):
        model(readings, observed)


def test_weaver_starts_from_the_last_observed_reading():
    task = Task(num_nodes=3, history=3, horizon=2)
    model = make_model("weaver", task).eval()
    torch.nn.init.zeros_(model.readout.weight), torch.nn.init.zeros_(model.readout.bias)
    readings = torch.tensor([[[1, 4, torch.nan], [2, 5, torch.nan], [3, torch.nan, torch.nan]]])
    assert model(readings).tolist() == [[[3, 5, 0]] * 2]


def test_a_wild_sensor_moves_the_forecast_of_its_neighbours_only_so_far():
    model, (readings, _, *calendar) = make_model("weaver").eval(), make_window()

    def others_with(reading):
        return model(readings.index_fill(2, torch.tensor(0), reading), None, *calendar)[..., 1:]

    assert not torch.equal(others_with(0.0), others_with(1.0))
    assert_close(others_with(1e6), others_with(1e8), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("rounds", "regions"), [(0, 16), (1, 0), (2, 0), (1, 2)])
def test_each_round_reaches_one_hop_further_and_regions_reach_all(rounds, regions):
    """Softmax over a single step is 1, so the pass's temporal graph carries nothing between nodes."""
    task, chain = Task(6, history=1, horizon=1), torch.ones(6, 6).tril().triu(-1)
    model = make_model("weaver", task, rounds=rounds, regions=regions, score="softmax").eval()
    model.attention.mask = SpatialMask.from_edge_index(chain.nonzero().flip(1).T, 6)
    readings = torch.randn(1, 1, 6, requires_grad=True)
    reached = torch.autograd.grad(model(readings)[0, 0, -1], readings)[0].count_nonzero()
    assert reached == (6 if rounds and regions else 2 + rounds)


@pytest.mark.parametrize(
    ("windows", "sensors", "profile", "epochs"),
    [
        (23974, 207, True, 5),
        (10700, 170, True, 2),
        (10700, 170, False, 12),
        (24000, 8600, True, 2),
        (1600, 3, True, 10),
    ],
)
def test_weavers_epochs_follow_the_data(windows, sensors, profile, epochs):
    assert Weaver.default_epochs(WeaverConfig(profile=profile), windows, 16, 12 * sensors) == epochs


def test_weaver_explains_its_graphs_and_dictionary():
    model = make_model("weaver", graph="road").eval()
    explanation = model.explain(*make_window())
    assert explanation.temporal.shape == (3, 2, TASK.history, TASK.history)
    assert torch.equal(explanation.spatial != 0, allowed_pairs().expand(3, 2, -1, -1))
    assert_close(explanation.dictionary.sum(-1), torch.ones(3, TASK.num_nodes))
    assert_close(model.explain(*make_window(), sensors=torch.tensor([2])).spatial, explanation.spatial[:, :, 2:3])
    bare = make_model("weaver", attention=False, dictionary=False).eval().explain(*make_window())
    assert (bare.temporal, bare.spatial, bare.dictionary) == (None, None, None)


def test_ieeaformer_ignores_nodes_beyond_both_masks():
    model, (readings, _, *calendar) = make_model("ieeaformer", spatial_layers=1).eval(), make_window()
    readings.requires_grad_()
    forecast = model(readings, None, *calendar)
    reach = [torch.autograd.grad(node.sum(), readings, retain_graph=True)[0].any((0, 1)) for node in forecast.unbind(2)]
    assert torch.equal(torch.stack(reach), allowed_pairs() | allowed_pairs(seed=1))


def test_ieeaformer_reads_out_through_its_two_linear_maps():
    model = make_model("ieeaformer")
    near, similar = torch.randn(2, 3, TASK.history, TASK.num_nodes, model.config.width)
    merged = model.merge(torch.cat([near, similar], dim=-1))
    assert_close(model._read_out(near, similar), model.readout(merged.transpose(1, 2).flatten(2)).transpose(1, 2))


def test_ieeaformer_has_the_published_sizes():
    model = IEEAFormer(Task(170, steps_per_day=288), IEEAFormerConfig(use_masks=False))
    assert model.adaptive.shape == (12, 170, 80)
    assert [layer.attention.head_dim for layer in model.temporal] == [19] * 3
    assert [layer.attention.head_dim for layer in (*model.short_range, *model.long_range)] == [38] * 6


def test_a_model_that_is_meant_to_be_masked_never_runs_without():
    with pytest.raises(ValueError, match="give both masks"):
        IEEAFormer(TASK)
    with pytest.raises(ValueError, match="needs a mask"):
        Weaver(TASK, WeaverConfig(graph="road"))
