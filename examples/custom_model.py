"""A new forecaster built from Weaver's layers, trained in a plain loop on simulated traffic.

    python examples/custom_model.py [--steps 300] [--out forecast.png]

The layers need only torch. The simulator and the plot need the `train` extra.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from weaver import SpatialMask
from weaver.data import simulate_traffic
from weaver.nn import KroneckerAttention, TemporalContextAttention

HISTORY, HORIZON = 12, 6  # steps of five minutes: an hour in, half an hour out
SENSORS, DAYS, TEST_DAYS, STEPS_PER_DAY = 16, 12, 2, 288


class RoadForecaster(nn.Module):
    """Speeds (B, HISTORY, N), with NaN for a gap, -> speeds (B, HORIZON, N)."""

    def __init__(self, roads: SpatialMask, mean: float, deviation: float, width: int = 32, heads: int = 4) -> None:
        super().__init__()
        self.mean, self.deviation = mean, deviation
        self.embed = nn.Linear(1, width)
        self.position = nn.Parameter(torch.zeros(HISTORY, 1, width))
        self.over_time = TemporalContextAttention(width, heads)
        self.over_roads = KroneckerAttention(width, heads, mask=roads)
        self.edge_bias = nn.Parameter(torch.zeros(roads.num_edges, heads))  # queues travel against the traffic
        self.read_out = nn.Sequential(nn.Linear(HISTORY * width, 64), nn.GELU(), nn.Linear(64, HORIZON))

    def forward(self, speeds: Tensor) -> Tensor:
        present = speeds.isfinite().all(1)  # (B, N): the layers leave out a sensor with a gap in this window
        scaled = (speeds.nan_to_num(self.mean) - self.mean) / self.deviation
        x = self.embed(scaled[..., None]) + self.position  # (B, P, N, E)
        x = x + self.over_time(x, present=present)
        x = x + self.over_roads(x, present=present, edge_bias=self.edge_bias)
        change = self.read_out(x.transpose(1, 2).flatten(2)).transpose(1, 2)
        return (scaled[:, -1:] + change) * self.deviation + self.mean


def windows(speeds: Tensor) -> tuple[Tensor, Tensor]:
    """(T, N) -> every history (W, HISTORY, N), and what followed it (W, HORIZON, N)."""
    spans = speeds.unfold(0, HISTORY + HORIZON, 1).transpose(1, 2)
    return spans[:, :HISTORY], spans[:, HISTORY:]


def mean_error(forecast: Tensor, history: Tensor, truth: Tensor) -> Tensor:
    """Over the targets that were measured, at the sensors whose latest reading was too."""
    known = truth.isfinite() & history[:, -1:].isfinite()
    return (forecast[known] - truth[known]).abs().mean()


def train(model: nn.Module, history: Tensor, truth: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for step in range(1, steps + 1):
        batch = torch.randint(len(history), (32,))
        loss = mean_error(model(history[batch]), history[batch], truth[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: off by {loss.item():.2f} km/h")


def plot(path: Path, sensor: str, truth: Tensor, forecast: Tensor, latest: Tensor) -> None:
    """One sensor's last day. The three series are (STEPS_PER_DAY,)."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    axes, hours = figure.subplots(), torch.arange(STEPS_PER_DAY) * 24 / STEPS_PER_DAY
    axes.plot(hours, latest, color="0.75", label="repeating the latest reading")
    axes.plot(hours, truth, color="black", linewidth=1, label="measured")
    axes.plot(hours, forecast.where(latest.isfinite(), torch.nan), color="tab:orange", label="forecast")
    axes.set(title=f"Sensor {sensor}, {5 * HORIZON} minutes ahead, on a day held out from training")
    axes.set(xlabel="hour of the day", ylabel="speed (km/h)", xlim=(0, 24), xticks=range(0, 25, 3))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def main(steps: int, out: Path) -> tuple[float, float]:
    """The model's error on the held-out days, and that of repeating the latest reading."""
    torch.manual_seed(0)
    series, graph = simulate_traffic(SENSORS, DAYS)
    past, held_out = torch.tensor(series.values).split([(DAYS - TEST_DAYS) * STEPS_PER_DAY, TEST_DAYS * STEPS_PER_DAY])
    links, itself = torch.tensor(graph.edges), torch.arange(SENSORS).expand(2, -1)
    roads = SpatialMask.from_edge_index(torch.cat([links, links.flip(0), itself], dim=1), SENSORS)

    measured = past[past.isfinite()]
    model = RoadForecaster(roads, measured.mean().item(), measured.std().item())
    train(model, *windows(past), steps)

    history, truth = windows(held_out)
    with torch.no_grad():
        forecast, latest = model.eval()(history), history[:, -1:].expand_as(truth)
    ours, naive = (mean_error(guess, history, truth).item() for guess in (forecast, latest))
    print(f"On the held-out days, the model is off by {ours:.2f} km/h, and the latest reading by {naive:.2f}.")
    plot(out, series.sensors[-1], *(x[-STEPS_PER_DAY:, -1, -1] for x in (truth, forecast, latest)))
    print(f"The plot is in {out}.")
    return ours, naive


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=300, help="training steps; default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("forecast.png"), help="default: %(default)s")
    main(**vars(parser.parse_args()))
