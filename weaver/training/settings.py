"""Everything that decides a run's result, as one flat set of names for flags, config files and keywords."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from weaver.data import PRESETS, ReadOptions
from weaver.data.messages import quoted
from weaver.errors import InputError
from weaver.models.config import CONFIGS, ModelConfig, make_config
from weaver.models.recipe import RECIPES, Recipe
from weaver.models.settings import Count, Range
from weaver.models.settings import Settings as CheckedFields

GRAPH_KINDS = ("auto", "none", "correlation", "road")
SIZED_TO_THE_DATA = ("batch_size", "epochs", "patience")  # recipe fields whose default depends on the series


@dataclass(frozen=True)
class RunOptions(CheckedFields):
    model: Literal["weaver", "ieeaformer"] = "weaver"
    history: Count = 12
    horizon: Count = 12
    seed: Annotated[int, Range(0, 2**63)] = 0
    max_batches: Count | None = None  # per epoch, for training and for validation
    test: bool = True
    precision: Literal["bfloat16", "float32"] | None = None  # None: what the hardware is best at
    compile: bool | None = None  # None: where the run is long enough to repay it


@dataclass(frozen=True)
class Settings:
    data: str | None  # a path or a preset; None for data that came from memory
    graph: str | None  # a file, or one of GRAPH_KINDS, where "road" is the preset's graph
    run: RunOptions
    read: ReadOptions
    recipe: Recipe
    model: ModelConfig
    given: frozenset[str]  # the names that were set, not defaulted

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        values = {name: value for name, value in values.items() if value is not None or name not in SIZED_TO_THE_DATA}
        run = RunOptions(**_picked(values, RunOptions))
        _refuse_unknown(values, run.model)
        graph = values.pop("graph", None)
        model_values = _picked(values, CONFIGS[run.model])
        if graph is not None and "graph" in _names(CONFIGS[run.model]):
            model_values["graph"] = graph if graph in GRAPH_KINDS else "road"
        model = make_config(run.model, model_values)
        graph = getattr(model, "graph", None) if graph is None else graph
        return cls(
            data=_whole_path(values.get("data")),
            graph=graph if graph in GRAPH_KINDS else _whole_path(graph),
            run=run,
            read=ReadOptions.from_dict(values),
            recipe=replace(RECIPES[run.model], **_picked(values, Recipe)),
            model=model,
            given=frozenset(values),
        )

    def to_dict(self) -> dict[str, Any]:
        """Every setting, in a form that JSON returns unchanged and `from_dict` accepts."""
        parts = asdict(self.run) | self.read.to_dict() | asdict(self.recipe) | asdict(self.model)
        return json.loads(json.dumps({"data": self.data, **parts, "graph": self.graph}))


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML or JSON file, where `batch-size` may stand for `batch_size`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not a TOML (`epochs = 10`) or .json file of settings: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f'{path} must hold names and values, such as {{"epochs": 10}}')
    return {name.replace("-", "_"): value for name, value in values.items()}


def _whole_path(name: object) -> str | None:
    """Paths are stored whole, so that a run can be resumed or scored from any folder. A preset keeps its name."""
    if name is None:
        return None
    path = Path(str(name)).expanduser()
    return str(name) if str(name).lower() in PRESETS and not path.is_file() else str(path.absolute())


def _names(dataclass_type: Any) -> list[str]:
    return [field.name for field in fields(dataclass_type)]


def _picked(values: Mapping[str, Any], dataclass_type: Any) -> dict[str, Any]:
    return {name: values[name] for name in _names(dataclass_type) if name in values}


def _refuse_unknown(values: Mapping[str, Any], model: str) -> None:
    own = _names(CONFIGS[model])
    known = ["data", "graph", *_names(RunOptions), *_names(ReadOptions), *_names(Recipe), *own]
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, cutoff=0.75)
            cure = f"did you mean {close[0]}?" if close else f"its own are {', '.join(own)}"
            raise InputError(f"{quoted(name)} is not a setting for the model {model}; {cure}")
