"""A saved model, rebuilt from its description and state dict alone."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from weaver.errors import InputError
from weaver.models.config import Task, WeaverConfig, make_config
from weaver.models.forecaster import Forecaster
from weaver.models.ieeaformer import IEEAFormer
from weaver.models.weaver import Weaver
from weaver.nn._masked import NODES_KEY, MaskedLayer
from weaver_kernels import SpatialMask

MODELS: dict[str, type[Forecaster]] = {Weaver.name: Weaver, IEEAFormer.name: IEEAFormer}
MISFIT = "the weights do not fit the model's description"


def restore_model(description: Mapping[str, Any], state_dict: Mapping[str, Tensor]) -> Forecaster:
    """The model that gave `describe()` and `state_dict()`, in eval mode on the CPU."""
    try:
        task = Task.from_dict(description["task"])
        config = make_config(description["name"], description["config"])
    except (KeyError, TypeError) as error:
        raise InputError(f"the model's description is incomplete: {error}") from error
    for key, value in state_dict.items():
        if key.endswith(NODES_KEY) and value.tolist() != task.num_nodes:
            raise InputError(f"{MISFIT}: {key} is not {task.num_nodes}")
    try:
        # Stands in for each mask until the saved one replaces it.
        awaited = SpatialMask.from_edge_index(torch.zeros(2, 0, dtype=torch.int64), 0)
        model: Forecaster
        with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, so they use up no randomness
            if isinstance(config, WeaverConfig):
                model = Weaver(task, config, mask=awaited if config.needs_mask else None)
            else:
                model = IEEAFormer(task, config, short_range=awaited, long_range=awaited)
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        raise InputError(f"{MISFIT}: {cause[:300]}") from error
    for name, layer in model.named_modules():
        if isinstance(layer, MaskedLayer) and layer.mask is awaited:
            raise InputError(f"{MISFIT}: {name} has no mask")
    return model.eval()
