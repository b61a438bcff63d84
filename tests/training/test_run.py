import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from tests.training.samples import QUIET, SENSORS, TINY, traffic
from weaver.errors import InputError
from weaver.training import load_run, train
from weaver.training.scoring import forecaster


class TestPredict:
    def test_the_forecast_is_that_of_the_window_which_scoring_would_cut(self, trained):
        frame = traffic()
        forecast = trained.predict(frame.iloc[:100])
        assert forecast.index.tolist() == frame.index[100:103].tolist()
        assert forecast.columns.tolist() == list(SENSORS)
        batch = trained.windows(trained.read(frame)).cut(torch.tensor([96]))
        np.testing.assert_array_equal(forecast, forecaster(trained.model, trained.record.scaler)(batch)[0])
        assert (forecast - frame.iloc[100:103]).abs().mean(axis=None) < 15  # real units

    def test_sensors_match_by_id_and_the_last_steps_are_enough(self, trained):
        latest = traffic().iloc[-TINY["history"] :, ::-1]
        assert load_run(trained.folder, device="cpu").predict(latest).equals(trained.predict(traffic()))

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda frame: frame.iloc[::2], "step of 2h.*trained on 1h"),
            (lambda frame: frame[["east", "ramp"]], "lacks most of the run's sensors \\('north'"),
            (lambda frame: frame.add_prefix("new "), "unknown sensors 'new north'"),
            (lambda frame: frame.tail(3), "too short"),
            (lambda frame: frame.reset_index(drop=True).iloc[1:], "--start"),
            (lambda frame: frame.replace(frame.iloc[-1, 0], np.inf), "infinite"),
        ],
    )
    def test_data_that_does_not_fit_is_refused(self, trained, change, message):
        with pytest.raises(InputError, match=message):
            trained.predict(change(traffic()))

    def test_silent_sensors_are_named(self, trained):
        frame = traffic()
        frame.iloc[-4:, 1] = np.nan
        with pytest.warns(UserWarning, match="'east'"):
            assert trained.predict(frame).notna().all(axis=None)

    def test_another_measure_is_refused(self, tmp_path):
        long = traffic().melt(ignore_index=False, var_name="sensor", value_name="speed").reset_index()
        long["volume"] = long["speed"] * 7
        run = train(long, tmp_path, measure="speed", **QUIET, **TINY)
        assert run.predict(long).equals(run.predict(long.drop(columns="volume")))
        with pytest.raises(InputError, match="'speed', not 'volume'"):
            run.predict(long, measure="volume")
        with pytest.raises(InputError, match="speed"):
            run.predict(long.drop(columns="speed"))

    def test_a_stored_start_dates_only_the_readings_it_was_given_for(self, tmp_path):
        path = tmp_path / "readings.npy"
        np.save(path, traffic().to_numpy())
        run = train(path, tmp_path / "run", start="2024-01-01", step="1h", **QUIET, **TINY)
        assert run.predict(path).index[0] == pd.Timestamp("2024-01-13")
        np.save(path, traffic(seed=1).to_numpy())
        with pytest.raises(InputError, match="--start"):
            run.predict(path)
        assert run.predict(path, start="2024-03-01").index[0] == pd.Timestamp("2024-03-13")


class TestEvaluate:
    @pytest.mark.parametrize("batch_size", [1, 5, 1000])
    def test_it_gives_the_runs_test_scores_at_any_batch_size(self, trained, batch_size):
        scores = load_run(trained.folder, device="cpu").evaluate(batch_size=batch_size)
        for name in ("mae", "rmse", "mape", "count"):
            assert scores[name] == pytest.approx(trained.metrics["test"][name], rel=1e-6)

    def test_the_validation_part_is_what_chose_the_epoch(self, trained):
        assert trained.evaluate(part="validation")["mae"] == pytest.approx(trained.log["validation_mae"].min())

    def test_knocking_out_inputs_costs_accuracy_but_no_target(self, trained):
        whole, half = trained.evaluate(), trained.evaluate(missing=0.5)
        assert half["count"] == whole["count"]
        assert half["baselines"]["last_value"]["mae"] > whole["baselines"]["last_value"]["mae"]
        assert whole["mae"] != half["mae"] == pytest.approx(trained.evaluate(missing=0.5, batch_size=3)["mae"])
        with pytest.raises(InputError, match="from 0 to 1"):
            trained.evaluate(missing=30)

    def test_windows_that_training_covered_are_left_out_of_other_data(self, trained):
        test_windows = trained.metrics["windows"]["test"]
        assert trained.evaluate(traffic(days=14, seed=1).iloc[50:])["windows"] == test_windows + 48
        earlier = traffic().shift(-1, freq="D")
        assert trained.evaluate(earlier.iloc[:100])["windows"] == 24 - 6
        with pytest.raises(InputError, match="--part all"):
            trained.evaluate(traffic().iloc[:100])
        assert trained.evaluate(traffic().iloc[:100], part="all")["windows"] == 100 - 6


class TestExplain:
    def test_influence_is_a_row_of_the_kronecker_product(self, trained):
        found = trained.explain(sensor="south", at="2024-01-11 08:00")
        assert found.moment == "2024-01-11 08:00:00"
        scale = trained.model.attention.output_scale(4, 5)
        for head, influence in enumerate(found.influence):
            row = scale * np.kron(found.temporal[head], found.spatial[head])[3 * 5 + 2]
            np.testing.assert_allclose(influence.flatten(), row, rtol=1e-5)
        top = found.strongest(1).iloc[0]
        strength = np.abs(found.influence).sum(0)
        assert strength[3 - top["lag"], SENSORS.index(top["sensor"])] == strength.max()

    @pytest.mark.parametrize(
        ("given", "message"),
        [({"sensor": "x"}, "no sensor 'x'"), ({"at": "soon"}, "takes a time"), ({"at": "2030-01-01"}, "within")],
    )
    def test_bad_choices_are_named(self, trained, given, message):
        with pytest.raises(InputError, match=message):
            trained.explain(**given)


class TestLoad:
    @pytest.fixture
    def copy(self, trained, tmp_path):
        return shutil.copytree(trained.folder, tmp_path / "moved")

    @pytest.mark.parametrize("name", ["run.json", "model.safetensors", "averages.safetensors"])
    @pytest.mark.parametrize("kept", [0, 0.5])
    def test_a_truncated_file_is_named(self, copy, name, kept):
        content = (copy / name).read_bytes()
        (copy / name).write_bytes(content[: int(kept * len(content))])
        with pytest.raises(InputError, match=f"{name} is damaged"):
            load_run(copy)

    def test_a_pickle_is_never_opened(self, copy):
        torch.save({"weight": torch.ones(1)}, copy / "model.safetensors")
        with pytest.raises(InputError, match="damaged"):
            load_run(copy)

    @pytest.mark.parametrize(
        ("change", "message"),
        [({"format": 4}, "format 4"), ({"sensors": ["a"]}, "damaged"), ({"scaler": 1}, "damaged")],
    )
    def test_a_record_that_cannot_be_used_is_refused(self, copy, change, message):
        (copy / "run.json").write_text(json.dumps(json.loads((copy / "run.json").read_text()) | change))
        with pytest.raises(InputError, match=message):
            load_run(copy)
