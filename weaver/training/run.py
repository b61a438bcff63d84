"""What users do with a trained run: forecast, score and explain."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from weaver.data import Series
from weaver.data.messages import some
from weaver.errors import InputError, memory_advice, note
from weaver.training.evaluation import evaluate
from weaver.training.explanation import ForecastExplanation, explain, liveliest_moment
from weaver.training.folder import write_json
from weaver.training.job import guarded
from weaver.training.matching import Data, Part, rows_until, silent_sensors, starts_of
from weaver.training.outputs import FileName, Output, claim_outputs
from weaver.training.prediction import predict
from weaver.training.stored import StoredRun


class Run(StoredRun):
    """The methods take the keywords of `Run.read` too. What they leave out or repair, they tell as a `DataNote`.

    `guard=False` believes every reading. A file is replaced only if the same call wrote it, or with `overwrite`.
    """

    @memory_advice("give only the latest readings")
    def predict(
        self,
        data: Data,
        *,
        at: object = None,
        interval: float | None = None,
        out: FileName | None = None,
        plot: FileName | None = None,
        sensors: list[str] | None = None,
        overwrite: bool = False,
        guard: bool = True,
        **read_options: Any,
    ) -> pd.DataFrame:
        """The steps after the end of `data`, or after the time `at`, in real units: a column per sensor id.

        With an `interval` such as 0.9, the columns are time, sensor, forecast, lower and upper. `out` is a file for
        the table, and `plot` for a picture of `sensors`.
        """
        if sensors and plot is None:
            raise InputError("--sensor chooses what --plot draws; the table always has every sensor")
        outputs = self._claim({"forecast": out, "plot": plot}, data, overwrite, interval)
        series = self._read_aloud(data, read_options)
        if at is not None:
            series = series.head(rows_until(series, at))
            if series.times is not None and self.record.has_seen(series.times[-1]):
                note("training or validation covered that moment, so this forecast is better than a real one")
        prediction = predict(self, series, interval=interval, guard=guard)
        with ExitStack() as stack:
            paths = {kind: stack.enter_context(output.writing()) for kind, output in outputs.items()}
            if out is not None:
                prediction.write(paths["forecast"])
            if plot is not None:
                from weaver.plots import draw_prediction

                lower, upper = map(prediction.bounds.get, ("lower", "upper"))
                draw_prediction(paths["plot"], prediction.inputs, prediction.forecast, lower, upper, interval, sensors)
        return prediction.frame()

    @memory_advice("give a smaller --batch-size, or less data")
    def evaluate(
        self,
        data: Data | None = None,
        *,
        part: Part = "test",
        missing: float = 0.0,
        seed: int = 0,
        interval: float | None = None,
        out: FileName | None = None,
        forecasts: FileName | None = None,
        by_sensor: FileName | None = None,
        overwrite: bool = False,
        guard: bool = True,
        batch_size: int | None = None,
        progress: bool = False,
        **read_options: Any,
    ) -> dict[str, Any]:
        """Scores of the model and the baselines, with a share `missing` of the input readings knocked out at random.

        The "test" part of any data is the windows that training and validation never covered. `out`, `forecasts`
        and `by_sensor` are files for the scores, for every forecast beside its truth, and for each sensor's scores.
        """
        if not 0 <= missing <= 1:
            raise InputError(f"--missing is a share from 0 to 1, such as 0.3, not {missing}")
        if not 0 <= seed < 2**63 or (batch_size is not None and batch_size < 1):
            raise InputError("--seed must be at least 0, and --batch-size at least 1")
        names = {"score file": out, "backtest": forecasts, "table of sensors": by_sensor}
        outputs = self._claim(names, data, overwrite, interval)
        series = self._read_aloud(data, read_options)
        starts = starts_of(self.record, series, part)
        if silent := silent_sensors(series):
            note(f"the sensors {some(silent)} are absent or silent throughout, so they are not scored")
        series, notes = guarded(series, self.usual.limits) if guard else (series, ())
        for line in notes:
            note(line)
        windows = self.windows(series)
        if missing:
            windows.knock_out(missing, seed)
        with ExitStack() as stack:
            paths = {kind: stack.enter_context(output.writing()) for kind, output in outputs.items()}
            scores = {"part": part, "windows": len(starts), "missing": missing} | evaluate(
                self,
                series,
                windows,
                starts,
                batch_size=batch_size or self.batch_size,
                progress=part if progress else None,
                interval=interval,
                backtest=paths.get("backtest"),
                by_sensor=paths.get("table of sensors"),
            )
            if out is not None:
                write_json(paths["score file"], scores)
        return scores

    @memory_advice("give less data")
    def explain(
        self,
        data: Data | None = None,
        *,
        sensor: str | None = None,
        at: object = None,
        out: FileName | None = None,
        overwrite: bool = False,
        guard: bool = True,
        **read_options: Any,
    ) -> ForecastExplanation:
        """Weaver's graphs and dictionary use for the inputs that end `at` that time, drawn in the folder `out`."""
        series = self._read_aloud(data, read_options)
        believed = guarded(series, self.usual.limits)[0] if guard else series
        task = self.model.task
        rows = liveliest_moment(believed, task.history, self.record.test_row) if at is None else rows_until(series, at)
        prediction = predict(self, series.head(rows), guard=guard)
        found = explain(self, prediction, believed.head(rows + task.horizon), rows, sensor)
        if out is not None:
            self.draw(found, out, overwrite=overwrite)
        return found

    def draw(self, explanation: ForecastExplanation, folder: FileName, *, overwrite: bool = False) -> list[Path]:
        """Puts the explanation's pictures in `folder`, and returns their paths."""
        from weaver.plots import draw_explanation

        folder = Path(folder).expanduser()
        if folder.resolve() == self.folder.resolve():
            return draw_explanation(explanation, folder)
        with TemporaryDirectory() as scratch:
            drawn = {folder / path.name: path for path in draw_explanation(explanation, Path(scratch))}
            outputs = [self._claim({"explanation": path}, None, overwrite)["explanation"] for path in drawn]
            for output, picture in zip(outputs, drawn.values(), strict=True):
                with output.writing() as path:
                    path.write_bytes(picture.read_bytes())
        return list(drawn)

    def _claim(
        self, names: Mapping[str, FileName | None], data: Data | None, overwrite: bool, interval: float | None = None
    ) -> dict[str, Output]:
        """Refuses what cannot be delivered before any time is spent on reading."""
        if interval is not None:
            self.intervals_for(interval)
        return claim_outputs(names, self.folder, [data, self.record.source], overwrite=overwrite)

    def _read_aloud(self, data: Data | None, read_options: Mapping[str, Any]) -> Series:
        if not self.finished:
            note(f"{self.folder} is unfinished, so this is its best epoch so far")
        series = self.read(data, **read_options)
        for line in series.notes:
            note(line)
        return series


def load_run(folder: str | os.PathLike[str], *, device: str | None = None) -> Run:
    """The run in `folder`, on the GPU if there is one. An unfinished run has its best epoch so far."""
    return Run.load(folder, device)
