"""Further scores of a run: on copied targets, on holidays, with gaps, and of its intervals."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.accuracy.trials import BENCHMARKS, MISSING_SHARES, REAL, SIMULATED, Trial, traffic_with_holidays
from bench.jobs import Row
from weaver.training import load_run
from weaver.training.baselines import Forecast
from weaver.training.intervals import Intervals
from weaver.training.windows import Windows

LEVEL = 0.9
LEAST_COPY = 12  # readings in a row
BATCH = 16


def probe(trial: Trial, folder: Path) -> Row:
    if trial.variant.startswith(("stid", "short")) or (trial.seed and trial.data != "pems08"):
        return {}
    run = load_run(folder, device="cpu")
    series, task, record = run.read(), run.model.task, run.record
    forecast, windows = run.forecasts()["model"], run.windows(series)
    test = torch.arange(record.test_row, record.rows - task.history - task.horizon + 1)
    found: Row = {}
    if trial.data == SIMULATED:
        calendar = traffic_with_holidays().calendar()
        assert calendar is not None
        holiday = torch.tensor(calendar.holiday)[:, None].expand(series.values.shape)
        found["holidays"] = errors_on_and_off(holiday, forecast, windows, test)
    if trial.data == "pems08" and series.step is not None:
        training_rows = record.validation_row + task.history + task.horizon - 1
        copied = copied_readings(series.values, training_rows, timedelta(weeks=1) // series.step)
        found["copies"] = errors_on_and_off(copied, forecast, windows, test)
    if (trial.variant, trial.seed) == ("default", 0):
        validation, speeds = torch.arange(record.validation_row, record.test_row), REAL[trial.data].speeds
        intervals = run.intervals_for(LEVEL)
        found["intervals"] = interval_scores(forecast, intervals, windows, validation, test, speeds=speeds)
        for share in MISSING_SHARES if trial.data in BENCHMARKS else ():
            scores = run.evaluate(series, missing=share)
            pair = {"model": scores["mae"], "last_value": scores["baselines"]["last_value"]["mae"]}
            found.setdefault("missing", {})[str(share)] = pair
    return found


def copied_readings(values: np.ndarray, training_rows: int, rows_per_week: int) -> Tensor:
    """(T, N): which readings lie in a run of `LEAST_COPY` that repeats the training span of whole weeks earlier."""
    readings = torch.tensor(values).nan_to_num()  # a gap is a zero, as it is in the files
    copied = torch.zeros(readings.shape, dtype=torch.bool)
    for shift in range(rows_per_week, len(readings) - LEAST_COPY, rows_per_week):
        rows = min(training_rows, len(readings) - shift)
        run_starts = (readings[shift : shift + rows] == readings[:rows]).unfold(0, LEAST_COPY, 1).all(-1)
        for offset in range(shift, shift + LEAST_COPY):
            copied[offset : offset + len(run_starts)] |= run_starts
    return copied


def errors_on_and_off(marked: Tensor, forecast: Forecast, windows: Windows, starts: Tensor) -> Row:
    """The share of the targets that are `marked` (T, N), the MAE on those, and the MAE on the others."""
    errors = _errors(forecast, windows, starts).abs()
    on = marked[starts[:, None] + windows.offsets[windows.history :]]
    share = float(on[~errors.isnan()].double().mean())
    return {"share": share, "on": float(errors[on].double().nanmean()), "off": float(errors[~on].double().nanmean())}


def interval_scores(
    forecast: Forecast, intervals: Intervals, windows: Windows, validation: Tensor, test: Tensor, *, speeds: bool
) -> Row:
    """The run's intervals beside two kinds of conformal band of fixed width, all calibrated on `validation`."""
    pieces = []
    for starts in test.split(BATCH):
        batch = windows.cut(starts)
        values = forecast(batch)
        pieces.append(torch.stack([batch.targets, values, *intervals(batch, values, LEVEL)]))
    truth, values, lower, upper = torch.cat(pieces, dim=1)
    observed, covered = ~truth.isnan(), (lower <= truth) & (truth <= upper)

    def score(lower: Tensor, upper: Tensor) -> float:
        """Gneiting and Raftery's: the width, and a penalty for each miss by its distance."""
        misses = (lower.maximum(intervals.floor) - truth).relu() + (truth - upper).relu()
        return float((upper - lower.maximum(intervals.floor) + 2 / (1 - LEVEL) * misses).double().nanmean())

    def coverage_of_tenth(readings: Tensor) -> float:
        congestion = -readings if speeds else readings
        threshold = float(np.quantile(congestion[observed].numpy(), 0.9))
        return float(covered[observed & (congestion >= threshold)].double().mean())

    errors = _errors(forecast, windows, validation).abs().numpy()
    by_step = torch.tensor(np.nanquantile(errors, LEVEL, axis=(0, 2)))[:, None]
    by_sensor = torch.tensor(np.nanquantile(errors, LEVEL, axis=0))
    by_sensor = torch.where(by_sensor.isnan(), by_step, by_sensor)
    return {
        "coverage": (covered.sum((0, 2)) / observed.sum((0, 2))).tolist(),
        "congested_truth": coverage_of_tenth(truth),
        "congested_forecast": coverage_of_tenth(values),
        "score": score(lower, upper),
        "fixed_by_step": score(values - by_step, values + by_step),
        "fixed_by_sensor": score(values - by_sensor, values + by_sensor),
    }


def _errors(forecast: Forecast, windows: Windows, starts: Tensor) -> Tensor:
    batches = map(windows.cut, starts.split(BATCH))
    return torch.cat([forecast(batch) - batch.targets for batch in batches])
