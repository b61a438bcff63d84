"""Running a model on windows, and scoring forecasts over a set of them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, distributed, nn
from tqdm import tqdm

from weaver.errors import InputError
from weaver.training.baselines import Forecast
from weaver.training.metrics import error_sums
from weaver.training.statistics import Scaler
from weaver.training.windows import Batch, Windows


class NonFiniteForecast(InputError):
    """The model gave NaN or infinity, which a masked score could pass off as a perfect forecast."""


def model_inputs(batch: Batch, scaler: Scaler) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Scaled readings, which of them were observed, time of day and weekday."""
    observed = ~batch.inputs.isnan()
    return torch.where(observed, scaler.scale(batch.inputs), 0), observed, batch.time_of_day, batch.weekday


def forecaster(model: nn.Module, scaler: Scaler, *, bfloat16: bool = False) -> Forecast:
    """The model, which must be in eval mode, as a forecast in real units."""

    @torch.no_grad()
    def forecast(batch: Batch) -> Tensor:
        with torch.autocast(batch.inputs.device.type, torch.bfloat16, enabled=bfloat16):
            scaled = model(*model_inputs(batch, scaler), batch.starts)
        real = scaler.unscale(scaled.float()).nan_to_num(torch.nan, torch.nan, torch.nan)  # no clamp may hide -inf
        return real.clamp(min=0) if scaler.nonnegative else real

    return forecast


def tally(
    forecasts: Mapping[str, Forecast],
    windows: Windows,
    starts: Tensor,
    batch_size: int,
    *,
    shared: bool = False,
    progress: str | None = None,
    watch: Callable[[Batch, Tensor], None] | None = None,
) -> dict[str, Tensor]:
    """The `error_sums` of each forecast on the windows at `starts`. `watch` sees each batch and the model's forecast.

    `progress` is the title of a progress bar. With `shared`, every process makes this call and takes its own part of
    the windows. The parts are not padded to one length, so each window counts exactly once.
    """
    if shared:
        starts = starts[distributed.get_rank() :: distributed.get_world_size()]
    device = windows.values.device
    sums = torch.zeros(len(forecasts), 5, windows.horizon, windows.values.shape[1], dtype=torch.float64, device=device)
    non_finite = torch.zeros((), device=device)
    batches = starts.to(device).split(batch_size) if len(starts) else ()
    for some_starts in tqdm(batches, progress, leave=False, disable=None if progress else True):
        batch = windows.cut(some_starts)
        for total, (name, forecast) in zip(sums, forecasts.items(), strict=True):
            values = forecast(batch)
            non_finite += values.isnan().any()
            total += error_sums(values, batch.targets)
            if watch and name == "model":
                watch(batch, values)
    if shared:
        distributed.all_reduce(sums)
        distributed.all_reduce(non_finite)
    if non_finite:
        raise NonFiniteForecast("the model's forecast holds NaN or infinity; train with a lower --learning-rate")
    return dict(zip(forecasts, sums.cpu(), strict=True))
