"""Two traffic forecasters. Whatever needs torch loads on first use, so that settings can be read without it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from weaver.models.config import FORMAT_1_WEAVER, IEEAFormerConfig, Task, WeaverConfig, make_config
from weaver.models.recipe import Recipe

if TYPE_CHECKING:
    from weaver.models.forecaster import Forecaster
    from weaver.models.ieeaformer import IEEAFormer
    from weaver.models.restore import MODELS, restore_model
    from weaver.models.weaver import Explanation, Weaver

__all__ = [
    "FORMAT_1_WEAVER",
    "MODELS",
    "Explanation",
    "Forecaster",
    "IEEAFormer",
    "IEEAFormerConfig",
    "Recipe",
    "Task",
    "Weaver",
    "WeaverConfig",
    "make_config",
    "restore_model",
]
_MODULES = {
    "MODELS": "restore",
    "Explanation": "weaver",
    "Forecaster": "forecaster",
    "IEEAFormer": "ieeaformer",
    "Weaver": "weaver",
    "restore_model": "restore",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
