"""Sensors that come and go, holidays, intervals, backtests and updates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.training.samples import LEARNING, QUIET, TINY, TINY_IEEAFORMER, contents, counts, traffic, write_road
from weaver.errors import DataNote, InputError
from weaver.training import load_run, train, update

HOLIDAYS = ["2024-01-04", "2024-01-09", "2024-01-17", "2024-01-23"]
SILENTLY = {"verbose": False, "device": "cpu"}


class TestSensors:
    def test_an_absent_one_is_named_and_forecast(self, counted):
        latest = counts().iloc[:224]
        with pytest.warns(DataNote, match="'C' are absent"):
            forecast = counted.predict(latest.drop(columns="C"))
        assert forecast.columns.tolist() == ["A", "B", "C"]
        assert forecast.to_numpy() == pytest.approx(counted.predict(latest).to_numpy(), rel=0.3)

    def test_an_unknown_one_is_named_and_left_out(self, counted):
        with pytest.warns(DataNote, match="does not know the sensors 'D'"):
            assert counted.predict(counts().assign(D=5.0)).equals(counted.predict(counts()))

    def test_columns_without_ids_cannot_go(self, tmp_path):
        run = train(counts(days=3).to_numpy(), tmp_path, **QUIET, **TINY)
        with pytest.raises(InputError, match="no telling which sensor"):
            run.predict(counts(days=3).to_numpy()[:, 1:])


class TestHolidays:
    def test_they_are_stored_and_reach_future_dates(self, tmp_path):
        (tmp_path / "days.txt").write_text("\n".join(HOLIDAYS))
        frame = counts(days=21, holidays=HOLIDAYS)
        train(frame, tmp_path / "run", holidays=tmp_path / "days.txt", **QUIET, **LEARNING)
        (tmp_path / "days.txt").unlink()
        run, later = load_run(tmp_path / "run", device="cpu"), counts(days=25, holidays=HOLIDAYS)

        def at_eight(day, **how):
            return run.predict(later, at=f"{day} 05:00", **how).loc[f"{day} 08:00", "B"]

        assert at_eight("2024-01-23") == pytest.approx(26, abs=20)  # the rates of `counts`
        assert at_eight("2024-01-24") == pytest.approx(226, abs=30)
        assert at_eight("2024-01-24", holidays=["2024-01-24"]) == pytest.approx(26, abs=20)
        with pytest.warns(DataNote, match="no holiday after 2024-01-23"):
            run.predict(later.shift(364, freq="D"))

    def test_a_region_is_kept_by_name(self, tmp_path):
        run = train(counts(), tmp_path, holidays="US", **QUIET, **TINY)
        days = run.read(counts().shift(359, freq="D")).calendar().holiday.reshape(14, 24).all(1)
        assert np.flatnonzero(days).tolist() == [0, 7]  # Christmas and New Year

    def test_they_need_times_and_a_run_that_knows_them(self, counted, tmp_path):
        with pytest.raises(InputError, match="no times"):
            train(counts().to_numpy(), tmp_path, holidays="US", **QUIET, **TINY)
        with pytest.raises(InputError, match="trained without holidays"):
            counted.predict(counts(), holidays="US")


class TestIntervals:
    @pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
    def test_the_table_is_long_and_holds_the_point_forecast(self, counted, tmp_path, suffix):
        path = tmp_path / f"forecast.{suffix}"
        table = counted.predict(counts(), interval=0.9, out=path)
        assert table.columns.tolist() == ["time", "sensor", "forecast", "lower", "upper"]
        np.testing.assert_array_equal(
            table.pivot(index="time", columns="sensor")["forecast"], counted.predict(counts())
        )
        assert ((table["lower"] <= table["forecast"]) & (table["forecast"] <= table["upper"])).all()
        written = read(path, ["time"])
        pd.testing.assert_frame_equal(written, table, check_dtype=False)

    def test_they_cover_their_share_of_later_data(self, counted):
        later = counts(days=56, seed=1)
        assert counted.evaluate(later, interval=0.9)["interval"]["coverage"] == pytest.approx(0.9, abs=0.07)
        with pytest.raises(InputError, match="between 0 and 1"):
            counted.predict(later, interval=90)


def read(path, times=()):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", parse_dates=list(times))


class TestBacktest:
    @pytest.mark.parametrize("suffix", ["csv", "parquet"])
    def test_its_rows_give_the_scores_and_are_what_predict_gives(self, trained, tmp_path, suffix):
        files = {"forecasts": tmp_path / f"rows.{suffix}", "by_sensor": tmp_path / f"sensors.{suffix}"}
        scores = trained.evaluate(interval=0.8, batch_size=7, **files)
        rows, sensors = read(files["forecasts"], ["origin", "time"]), read(files["by_sensor"]).set_index("sensor")
        assert rows.columns.tolist() == ["origin", "time", "sensor", "forecast", "truth", "lower", "upper"]
        assert len(rows) == scores["windows"] * 3 * 5
        truth = traffic().stack(future_stack=True).loc[pd.MultiIndex.from_frame(rows[["time", "sensor"]])]
        np.testing.assert_allclose(rows["truth"], truth, rtol=1e-6)

        seen = rows.dropna()
        error, covered = (seen["forecast"] - seen["truth"]).abs(), seen["truth"].between(seen["lower"], seen["upper"])
        assert (error.mean(), covered.mean()) == pytest.approx((scores["mae"], scores["interval"]["coverage"]), 1e-5)
        assert sensors["mae"].to_dict() == pytest.approx(error.groupby(seen["sensor"]).mean().to_dict(), rel=1e-5)
        assert sensors["coverage"].to_dict() == pytest.approx(covered.groupby(seen["sensor"]).mean().to_dict())

        origin, columns = rows["origin"].iloc[200], ["forecast", "lower", "upper"]
        again = trained.predict(traffic(), at=origin, interval=0.8)
        np.testing.assert_allclose(rows.loc[rows["origin"] == origin, columns], again[columns], rtol=1e-4)

    def test_ids_stay_text_and_steps_stand_in_for_times(self, tmp_path):
        frame = counts(days=3).reset_index(drop=True).set_axis(["=1+1", 'a,"b"', "c"], axis=1)
        train(frame, tmp_path / "run", **QUIET, **TINY).evaluate(frame, part="all", forecasts=tmp_path / "rows.csv")
        rows = pd.read_csv(tmp_path / "rows.csv")
        assert rows.iloc[:4, :3].to_numpy().tolist() == [[4, 5, "'=1+1"], [4, 5, 'a,"b"'], [4, 5, "c"], [4, 6, "'=1+1"]]

    def test_a_past_forecast_uses_no_later_row_and_says_if_training_saw_it(self, trained):
        with pytest.warns(DataNote, match="covered that moment"):
            assert trained.predict(traffic(), at="2024-01-05 03:30").equals(trained.predict(traffic().iloc[:100]))


class TestUpdate:
    def test_it_learns_the_newest_rows_and_sensors_and_scores_none_of_them(self, counted, tmp_path):
        grown = counts(days=35).assign(D=counts(days=35, seed=5)["B"]).drop(columns="A")
        grown.iloc[14 * 24 :, 1] *= 2  # C has doubled since
        before = contents(counted.folder)
        with pytest.warns(DataNote) as notes:
            update(counted.folder, grown.iloc[: 28 * 24], tmp_path, **SILENTLY)
        assert all(any(words in str(note.message) for note in notes) for words in ("'D' are new", "'A' are absent"))
        assert contents(counted.folder) == before
        run = load_run(tmp_path, device="cpu")
        assert run.predict(grown, interval=0.9)["sensor"].unique().tolist() == ["B", "C", "D"]
        assert not {"test", "validation", "baselines"} & run.metrics.keys()
        with pytest.raises(InputError, match="later data"):
            run.evaluate(grown.iloc[: 28 * 24])
        with pytest.raises(InputError, match="--part all"):
            run.evaluate(grown.iloc[24 : 28 * 24])
        assert run.evaluate(grown)["windows"] == 7 * 24 - 2  # those whose three targets are all new

        def error_at_c(run):
            run.evaluate(grown.iloc[28 * 24 :], by_sensor=tmp_path / "sensors.csv")
            return pd.read_csv(tmp_path / "sensors.csv", index_col=0).loc["C", "mae"]

        with pytest.warns(DataNote):
            assert error_at_c(run) < 0.8 * error_at_c(counted)

    @pytest.mark.parametrize("name", ["format_1/weaver", "format_2/weaver"])
    def test_it_gives_an_earlier_run_intervals_and_holidays(self, tmp_path, name):
        old, frame = load_run(Path(__file__).parent / name, device="cpu"), traffic(days=21)
        with pytest.raises(InputError, match="weaver update"):
            old.predict(frame, interval=0.9)
        run = update(old, frame, tmp_path, holidays=HOLIDAYS, **SILENTLY)
        assert run.predict(frame, interval=0.9).notna().all(axis=None)
        assert load_run(tmp_path).record.holidays.dates == tuple(HOLIDAYS)
        assert run.evaluate(frame, part="all")["mae"] < 1.1 * old.evaluate(frame, part="all")["mae"]

    def test_an_update_of_ieeaformer_can_be_updated(self, tmp_path):
        road = write_road(tmp_path / "road.csv")
        run = train(traffic(days=5), tmp_path / "0", graph=road, **QUIET, **TINY_IEEAFORMER)
        for days in (6, 7):
            run = update(run, traffic(days=days), tmp_path / str(days), **SILENTLY)
        assert (run.config["epochs"], run.record.test_time) == (2, "2024-01-07T20:00:00")

    @pytest.mark.parametrize(
        ("data", "given", "message"),
        [
            (counts(), {"width": 16}, "cannot set width"),
            (counts(), {"epochs": 0}, "epochs must be"),
            (counts(), {"epochs": "ten"}, "epochs must be"),
            (counts(days=3), {}, "within the period"),
            (traffic(days=14), {}, "lacks most"),
            (counts().iloc[::2], {}, "step of 2h"),
            (counts().tail(7), {}, "too short"),
        ],
    )
    def test_what_does_not_fit_is_refused(self, counted, tmp_path, data, given, message):
        with pytest.raises(InputError, match=message):
            update(counted, data, tmp_path / "new", **given, **SILENTLY)
        assert not (tmp_path / "new").exists()

    def test_it_never_replaces_its_source(self, counted):
        with pytest.raises(InputError, match="as it is"):
            update(counted, counts(), counted.folder, overwrite=True, **SILENTLY)
