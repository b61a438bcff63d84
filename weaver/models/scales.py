"""Each sensor's own scale and range, which keep a large sensor from drowning the others and a forecast in bounds."""

import numpy as np
import torch
from torch import Tensor, nn

SIZE_RATIO = 5  # sensors within this factor of the median size share one scale, which on real networks is better
LARGEST_INPUT = 1e4  # in deviations; its square is far from overflow
CHUNK_ELEMENTS = 1 << 22


class SensorScales(nn.Module):
    """Maps the caller's scaled readings (..., N) to the network's, and back. It changes nothing until `fit`."""

    factor: Tensor  # a sensor's real readings are divided by it, and so are its errors in the loss
    center: Tensor  # this and the rest are in the caller's units
    spread: Tensor
    lowest: Tensor
    highest: Tensor

    def __init__(self, num_nodes: int) -> None:
        super().__init__()
        start = {"factor": 1.0, "center": 0.0, "spread": 1.0, "lowest": -torch.inf, "highest": torch.inf}
        for name, value in start.items():
            self.register_buffer(name, torch.full((num_nodes,), value))

    def fit(self, values: np.ndarray, mean: float, std: float) -> None:
        """`values` (T, N) are in real units, and NaN where missing. The caller will give (x - mean) / std."""
        count, total, squares = sums = torch.zeros(3, values.shape[1], dtype=torch.float64)
        step = max(CHUNK_ELEMENTS // values.shape[1], 1)
        for first in range(0, len(values), step):
            block = torch.tensor(values[first : first + step], dtype=torch.float64)
            sums += torch.stack([(~block.isnan()).sum(0), block.nansum(0), block.square().nansum(0)])
        size = (squares / count).sqrt()  # NaN for a sensor without readings
        usual = size[size > 0].nanmedian()
        factor = torch.where(size > 0, size / size.clamp(usual / SIZE_RATIO, usual * SIZE_RATIO), 1)
        center = (total / factor).sum() / count.sum()
        spread = ((squares / factor**2).sum() / count.sum() - center**2).sqrt()
        self.factor.copy_(factor)
        if (factor != 1).any() and spread > 0:
            self.center.copy_((factor * center - mean) / std)
            self.spread.copy_(factor * spread / std)
        for bound, extreme in ((self.lowest, np.fmin), (self.highest, np.fmax)):
            own = extreme.reduce(values)
            bound.copy_((torch.tensor(np.where(np.isnan(own), extreme.reduce(own), own)) - mean) / std)

    def to_own(self, readings: Tensor) -> Tensor:
        return ((readings - self.center) / self.spread).clamp(-LARGEST_INPUT, LARGEST_INPUT)

    def from_own(self, forecast: Tensor) -> Tensor:
        return forecast * self.spread + self.center

    def bounded(self, forecast: Tensor, readings: Tensor, observed: Tensor) -> Tensor:
        """Keeps each sensor's forecast within one range of the range of its training readings and its window's."""
        lowest = torch.where(observed, readings, torch.inf).amin(1, keepdim=True).minimum(self.lowest)
        highest = torch.where(observed, readings, -torch.inf).amax(1, keepdim=True).maximum(self.highest)
        return forecast.clamp(lowest - (highest - lowest), highest + (highest - lowest))
