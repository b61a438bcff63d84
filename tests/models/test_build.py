from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.models.helpers import TASK, VARIANTS, make_model, make_window, small_config
from weaver.data import simulate_traffic
from weaver.errors import InputError
from weaver.models.build import build_model

SCALER = {"mean": 50.0, "std": 10.0}


@pytest.fixture(scope="module")
def traffic():
    return simulate_traffic(sensors=8, days=3)


@pytest.mark.parametrize(("name", "overrides"), VARIANTS, ids=str)
def test_every_variant_builds_and_forecasts(traffic, name, overrides):
    series, graph = traffic
    values = series.values.copy()
    config = small_config(name, **overrides)
    model = build_model(config, series, **SCALER, history=4, horizon=2, graph=graph)
    assert model(*make_window(model.task), torch.tensor([0, 7, len(values) - 6])).isfinite().all()
    restricted = config.attention and config.graph != "none" if name == "weaver" else config.use_masks
    assert any("mask_edge_index" in key for key in model.state_dict()) == restricted
    np.testing.assert_array_equal(series.values, values)


@pytest.mark.parametrize(("name", "overrides"), [("weaver", {"graph": "road"}), ("ieeaformer", {})])
def test_a_missing_graph_is_asked_for(traffic, name, overrides):
    with pytest.raises(InputError, match="--graph"):
        build_model(small_config(name, **overrides), traffic[0], **SCALER)


@pytest.mark.parametrize("name", ["weaver", "ieeaformer"])
def test_an_unseen_weekday_or_time_of_day_gets_the_mean_embedding(traffic, name):
    span = traffic[0].head(100)
    config = small_config(name, **({"embedding_tables": True} if name == "weaver" else {}))
    calendar = build_model(config, span, **SCALER, graph=traffic[1]).calendar
    for embedding, used in ((calendar.time_of_day, span.calendar().slot), (calendar.weekday, span.calendar().weekday)):
        torch.nn.init.normal_(embedding.weight)
        seen = torch.from_numpy(used[:-12]).unique()
        assert torch.equal(embedding(seen), embedding.weight[seen])
        assert_close(embedding((seen[-1] + 1) % len(embedding.weight)), embedding.weight[seen].mean(0))


def test_the_profile_is_scaled_like_the_readings(traffic):
    span = traffic[0].head(288)
    profile = build_model(small_config("weaver"), span, **SCALER).profile
    usual = profile.table[span.calendar().weekday, span.calendar().slot].numpy() * 10 + 50
    observed = ~np.isnan(span.values)
    np.testing.assert_allclose(usual[observed], span.values[observed], atol=0.02)


@pytest.mark.parametrize(("name", "overrides"), VARIANTS, ids=str)
def test_a_model_that_knows_no_holidays_reads_one_as_a_sunday(name, overrides):
    model, (*window, weekday) = make_model(name, **overrides).eval(), make_window()
    assert torch.equal(model(*window, 0 * weekday + 7), model(*window, 0 * weekday + 6))


@pytest.mark.parametrize(("name", "overrides"), VARIANTS, ids=str)
def test_inherited_weights_follow_their_sensors(name, overrides):
    old, columns = make_model(name, **overrides), [6, 5, None, 0]
    new = make_model(name, replace(TASK, num_nodes=4), **overrides)
    statistics = {key: value.clone() for key, value in new.named_buffers()}
    new.inherit(old, columns)
    for key, value in new.named_parameters():
        known = old.get_parameter(key)
        if value.shape != known.shape:
            value, known = value.movedim(value.shape.index(4), 0), known.movedim(known.shape.index(7), 0)
            known = torch.stack([known[6], known[5], known.mean(0), known[0]])
        assert_close(value, known)
    assert_close(dict(new.named_buffers()), statistics)
