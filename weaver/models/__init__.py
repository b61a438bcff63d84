"""Two traffic forecasters. Each has a module with its settings, recipe and network; `build.MODELS` lists them."""

from weaver.models.build import MODELS, restore_model
from weaver.models.forecaster import Forecaster, ModelConfig, Task
from weaver.models.ieeaformer import IEEAFormer, IEEAFormerConfig
from weaver.models.recipe import Recipe
from weaver.models.weaver import Explanation, Weaver, WeaverConfig

__all__ = [
    "MODELS",
    "Explanation",
    "Forecaster",
    "IEEAFormer",
    "IEEAFormerConfig",
    "ModelConfig",
    "Recipe",
    "Task",
    "Weaver",
    "WeaverConfig",
    "restore_model",
]
