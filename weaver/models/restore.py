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

MODELS: dict[str, type[Forecaster]] = {Weaver.name: Weaver, IEEAFormer.name: IEEAFormer}


def restore_model(description: Mapping[str, Any], state_dict: Mapping[str, Tensor]) -> Forecaster:
    """The model that gave `describe()` and `state_dict()`, in eval mode on the CPU."""
    try:
        task = Task.from_dict(description["task"])
        config = make_config(description["name"], description["config"])
    except (KeyError, TypeError) as error:
        raise InputError(f"the model's description is incomplete: {error}") from error
    for key, value in state_dict.items():
        if key.endswith(NODES_KEY) and value.tolist() != task.num_nodes:
            raise InputError(f"the weights do not fit the model's description: {key} is not {task.num_nodes}")
    try:
        with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, so they use up no randomness
            model = Weaver(task, config) if isinstance(config, WeaverConfig) else IEEAFormer(task, config)
        model.load_state_dict(state_dict)
    except RuntimeError as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        raise InputError(f"the weights do not fit the model's description: {cause[:300]}") from error
    if missing := [name for name, layer in _restricted_layers(model) if layer.mask is None]:
        raise InputError(f"the weights do not fit the model's description: {missing[0]} has no mask")
    return model.eval()


def _restricted_layers(model: Forecaster) -> list[tuple[str, MaskedLayer]]:
    """The layers that the configuration gives a mask. Loading lets a layer do without, which would pass unseen."""
    config = model.config
    if not (config.graph != "none" if isinstance(config, WeaverConfig) else config.use_masks):
        return []
    modules = model.named_modules()
    return [(name, part) for name, part in modules if isinstance(part, MaskedLayer) and not name.startswith("temporal")]
