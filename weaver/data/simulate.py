"""Synthetic traffic: roads that merge on their way into town, with rush hours, incidents and sensor outages."""

import numpy as np
import pandas as pd

from weaver.data.holidays import Holidays
from weaver.data.limits import check_size
from weaver.data.options import ReadOptions
from weaver.data.series import DAY, Series
from weaver.errors import InputError
from weaver.graphs.graph import Graph

STEP = pd.Timedelta(minutes=5)
SENSORS_PER_ROAD = 8
INCIDENTS_PER_SENSOR_DAY = 0.25
OUTAGES_PER_SENSOR_DAY = 0.1
QUEUE_REACH = 0.92  # the share of a sensor's congestion that reaches the next one upstream


def simulate_traffic(sensors: int = 32, days: int = 14, seed: int = 0, holidays: int = 0) -> tuple[Series, Graph]:
    """Synthetic speeds in km/h, every five minutes from a Monday, and the road network that they come from.

    `holidays` workdays, spread evenly over the span, have a weekend's traffic. They are in `series.holidays`.
    """
    check_size(days * (DAY // STEP), sensors)
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-04-01", periods=days * (DAY // STEP), freq=STEP)
    workdays = pd.bdate_range(times[0], times[-1])
    if not 0 <= holidays <= len(workdays):
        raise InputError(f"{days} days have room for 0 to {len(workdays)} holidays, not {holidays}")
    days_off = workdays[(2 * np.arange(holidays) + 1) * len(workdays) // max(2 * holidays, 1)]
    calendar = Holidays(dates=tuple(days_off.strftime("%Y-%m-%d")))
    road, place = np.divmod(np.arange(sensors), SENSORS_PER_ROAD)
    # Traffic flows toward sensor 0, and each road ends on a sensor of an earlier one.
    downstream = np.where(place > 0, np.arange(sensors) - 1, random.integers(np.maximum(road * SENSORS_PER_ROAD, 1)))

    shape = (len(times), sensors)
    incidents = _episodes(random, shape, INCIDENTS_PER_SENSOR_DAY, steps=(8, 24))
    pressure = np.maximum(_rush_hours(random, (times.day_of_week >= 5) | calendar.on(times), road), incidents)
    congestion = np.zeros(shape)  # 0 is free flow, 1 a standstill
    for step in range(1, len(times)):
        before = congestion[step - 1]
        target = np.maximum(pressure[step], QUEUE_REACH * before[downstream])
        congestion[step] = before + np.where(target > before, 0.6, 0.35) * (target - before)

    speed = random.uniform(95, 115, sensors) * (1 - 0.85 * congestion) + random.normal(0, 1.5, shape)
    speed = np.where(_episodes(random, shape, OUTAGES_PER_SENSOR_DAY, steps=(6, 72)) > 0, np.nan, speed.clip(3))
    ids = tuple(f"R{number + 1}-{position + 1}" for number, position in zip(road, place, strict=True))
    series = Series(
        speed.astype(np.float32),
        ids,
        times,
        STEP,
        zeros="missing",
        zeros_reason="simulated traffic never stops",
        measure="speed",
        name="synthetic traffic",
        options=ReadOptions(zeros="missing"),
        holidays=calendar if holidays else None,
    )
    edges = np.stack([np.arange(1, sensors), downstream[1:]])
    return series, Graph(ids, edges, lengths=random.uniform(0.8, 1.6, sensors - 1))


def _rush_hours(random: np.random.Generator, day_off: np.ndarray, road: np.ndarray) -> np.ndarray:
    """Congestion from demand, (T, N). A peak's height and hour vary by road and by day."""
    day, time_of_day = np.divmod(np.arange(len(day_off)), DAY // STEP)
    hour = time_of_day[:, None] * 24 / (DAY // STEP)
    weekend = day_off[:, None]
    days_and_roads = (day[-1] + 1, road[-1] + 1)
    demand = np.zeros((len(day_off), road[-1] + 1))
    for centre, width, height in ((8.0, 1.0, 0.7 * ~weekend), (17.5, 1.3, 0.6 * ~weekend), (13.0, 2.0, 0.25 * weekend)):
        peak_hour = random.normal(centre, 0.3, days_and_roads)[day]
        demand += height * random.uniform(0.6, 1.25, days_and_roads)[day] * np.exp(-(((hour - peak_hour) / width) ** 2))
    return demand[:, road] * random.uniform(0.4, 1, len(road))


def _episodes(
    random: np.random.Generator, shape: tuple[int, int], per_sensor_day: float, steps: tuple[int, int]
) -> np.ndarray:
    """Severity (T, N) of events that strike single sensors at random and last between `steps`; 0 outside them."""
    severity = np.zeros(shape)
    for start, sensor in np.argwhere(random.random(shape) < per_sensor_day / (DAY // STEP)):
        severity[start : start + random.integers(*steps), sensor] = random.uniform(0.6, 1)
    return severity
