"""What lies behind one of Weaver's forecasts: factor maps, strongest influences and dictionary use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from weaver.data import Series
from weaver.data.messages import quoted, some
from weaver.errors import InputError
from weaver.models import Weaver
from weaver.training.prediction import Prediction
from weaver.training.scoring import model_inputs
from weaver.training.stored import StoredRun

MOST_MAPPED = 400  # sensors in the spatial maps; more would be less than a pixel each
MOST_COMPARED = 2000  # recent steps in which to look for a moment worth explaining


@dataclass(frozen=True, eq=False)
class ForecastExplanation:
    sensors: tuple[str, ...]
    sensor: int  # the one that `influence` is about
    moment: str  # the last input step
    inputs: Series  # the latest readings, up to that moment
    forecast: np.ndarray  # (Q, N), in real units
    truth: np.ndarray  # (at most Q, N): the readings that followed
    mapped: np.ndarray  # (M,): the sensors in `spatial`, which are all of them unless there are very many
    temporal: np.ndarray | None  # (H, P, P), a row attending to a column; None without attention
    spatial: np.ndarray | None  # (H, M, M)
    influence: np.ndarray | None  # (H, P, N): the edges from each step and sensor into `sensor` at the last step
    dictionary: np.ndarray | None  # (N, atoms); None without a dictionary

    def strongest(self, count: int = 12) -> pd.DataFrame:
        """The (lag, sensor) pairs with the heaviest edges. Heads carry different values, so do not cancel."""
        assert self.influence is not None
        strength = np.abs(self.influence).sum(0)
        order = np.argsort(-strength, axis=None, kind="stable")[: min(count, np.count_nonzero(strength))]
        steps, sensors = np.unravel_index(order, strength.shape)
        heads = {f"head {head}": edges[steps, sensors] for head, edges in enumerate(self.influence, 1)}
        names = [self.sensors[sensor] for sensor in sensors]
        return pd.DataFrame(
            {"sensor": names, "lag": len(strength) - 1 - steps, "strength": strength[steps, sensors]} | heads
        )


def explain(run: StoredRun, prediction: Prediction, series: Series, rows: int, sensor: object) -> ForecastExplanation:
    """`prediction` follows the first `rows` rows of `series`, and the rest came true."""
    model, batch, sensor = run.model, prediction.batch, None if sensor is None else str(sensor)
    if not isinstance(model, Weaver):
        raise InputError(f"only Weaver has factor maps and a dictionary to explain, and this run is {model.name}")
    if not (model.config.attention or model.config.dictionary):
        raise InputError("this run has neither attention nor a dictionary, so there is nothing to explain")
    if sensor is not None and sensor not in series.sensors:
        raise InputError(f"there is no sensor {quoted(sensor)}; the run has {some(series.sensors)}")
    change = (batch.inputs[0, -1] - batch.inputs[0, 0]).abs().nan_to_num(-1)
    chosen = int(change.argmax()) if sensor is None else series.sensors.index(sensor)
    first = min(max(chosen - MOST_MAPPED // 2, 0), max(len(series.sensors) - MOST_MAPPED, 0))
    mapped = torch.arange(first, min(first + MOST_MAPPED, len(series.sensors)), device=run.device)

    found = model.explain(*model_inputs(batch, run.record.scaler), sensors=mapped)
    temporal = spatial = influence = None
    if found.temporal is not None and found.spatial is not None:
        temporal, into_mapped = found.temporal[0].cpu().numpy(), found.spatial[0].cpu().numpy()
        spatial = into_mapped[:, :, first : first + len(mapped)]
        influence = found.scale * temporal[:, -1, :, None] * into_mapped[:, chosen - first, None, :]
    return ForecastExplanation(
        sensors=series.sensors,
        sensor=chosen,
        moment=series.when(rows - 1),
        inputs=prediction.inputs,
        forecast=prediction.forecast,
        truth=series.values[rows:],
        mapped=mapped.cpu().numpy(),
        temporal=temporal,
        spatial=spatial,
        influence=influence,
        dictionary=None if found.dictionary is None else found.dictionary[0].cpu().numpy(),
    )


def liveliest_moment(series: Series, history: int, test_row: int) -> int:
    """How many rows lead up to the end of the recent window over which the readings changed most."""
    rows = len(series.values)
    first = max(rows - MOST_COMPARED, test_row if rows > test_row + history else 0)
    recent = series.values[first:]
    if len(recent) < history:
        return rows
    change = np.nansum(np.abs(recent[history - 1 :] - recent[: len(recent) - history + 1]), axis=1)
    return first + int(change.argmax()) + history
