"""Faults that training adds to Weaver's inputs, because they come up later in real data."""

import torch
from torch import Tensor

from weaver.models.dropout import LEVELS, levels_of, random_levels

MOST_HIDDEN = 0.6


def hide_readings(seen: Tensor, rate: float, silent: float = 0) -> Tensor:
    """Observed flags (B, N, P), where a share `rate` of the windows loses up to `MOST_HIDDEN` of its readings.

    In those windows, a share `silent` of the sensors loses every reading, as a detector that is offline does.
    """
    chosen = levels_of(rate)
    if not chosen:
        return seen
    severity = 1 - random_levels(seen[:, :1, :1]) / chosen  # positive for the chosen windows
    if levels_of(silent):
        seen = seen & ((severity <= 0) | (random_levels(seen[..., :1]) >= levels_of(silent)))
    return seen & (random_levels(seen) >= severity * (MOST_HIDDEN * LEVELS))


def swap_profiles(profile: Tensor, rate: float) -> Tensor:
    """(B, N, channels, P + Q), where a share `rate` of the nodes has another's profile, as after a sensor's change."""
    swapped = levels_of(rate)
    if not swapped:
        return profile
    batch, nodes = profile.shape[:2]
    draws = random_levels(profile[:, :, 0, :2])
    distance = torch.where(draws[..., 0] < swapped, draws[..., 1].long() + 1, 0)
    source = (torch.arange(nodes, device=profile.device) + distance) % nodes
    return profile[torch.arange(batch, device=profile.device)[:, None], source]
