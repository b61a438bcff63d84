"""Small series and settings for quick training."""

import numpy as np
import pandas as pd

from weaver.data import Series

SENSORS = ("north", "east", "south", "west", "ramp")
TINY = {
    "history": 4,
    "horizon": 3,
    "width": 8,
    "heads": 2,
    "key_width": 4,
    "code_width": 4,
    "atoms": 4,
    "atom_width": 2,
    "transition_width": 16,
    "transition_blocks": 1,
    "epochs": 2,
    "batch_size": 32,
    "precision": "float32",
}
LEARNING = TINY | {"epochs": 5, "learning_rate": 0.01}
TINY_IEEAFORMER = {
    "model": "ieeaformer",
    "history": 4,
    "horizon": 3,
    "reading_width": 2,
    "time_of_day_width": 2,
    "weekday_width": 2,
    "adaptive_width": 2,
    "feed_forward_width": 8,
    "temporal_layers": 1,
    "temporal_heads": 2,
    "spatial_layers": 1,
    "spatial_heads": 2,
    "eigenvectors": 2,
    "hops": 1,
    "similar_nodes": 2,
    "epochs": 2,
    "batch_size": 32,
    "precision": "float32",
}
QUIET = {"verbose": False, "pictures": False, "device": "cpu"}


def traffic(days=12, seed=0, sensors=SENSORS):
    """Synthetic hourly readings with a daily cycle, slow noise and a few empty cells."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-01-01", periods=24 * days, freq="h", name="time")
    cycle = np.sin(2 * np.pi * times.hour.to_numpy()[:, None] / 24 + np.arange(len(sensors)))
    noise = pd.DataFrame(random.normal(0, 6, cycle.shape)).ewm(alpha=0.2).mean().to_numpy()
    values = (60 + 10 * np.arange(len(sensors)) + 25 * cycle + noise).round(1)
    values[random.random(values.shape) < 0.03] = np.nan
    return pd.DataFrame(values, times, list(sensors))


def as_series(frame):
    return Series(frame.to_numpy(np.float32, copy=True), tuple(frame.columns), frame.index, pd.Timedelta("1h"))


def write_road(path, sensors=SENSORS):
    pd.DataFrame({"from": sensors[:-1], "to": sensors[1:], "cost": 1.0}).to_csv(path, index=False)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def counts(days=14, seed=0, holidays=()):
    """Synthetic hourly counts at A, B and C, with rush hours on workdays and quiet nights."""
    times = pd.date_range("2024-01-01", periods=24 * days, freq="h", name="time")
    hour, off = times.hour.to_numpy(), (times.day_of_week >= 5) | times.normalize().isin(pd.to_datetime(holidays))
    rush = np.exp(-((hour - 8) ** 2) / 3) + np.exp(-((hour - 17) ** 2) / 3)
    rate = 1.5 + 40 * np.exp(-((hour - 13) ** 2) / 20) + 100 * rush * ~off
    return pd.DataFrame(np.random.default_rng(seed).poisson(rate[:, None] * [1, 2, 0.5]), times, list("ABC"), float)
