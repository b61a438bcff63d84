"""Everything that decides a run's result, as one flat set of names for flags, config files and keywords."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from weaver.checked import Checked, Count, Range, flag, refuse_unknown
from weaver.data import PRESETS, ReadOptions
from weaver.errors import InputError
from weaver.formats import FORMAT, migrate
from weaver.models.build import MODELS, model_named
from weaver.models.forecaster import GraphKind, ModelConfig
from weaver.models.recipe import Recipe
from weaver.training.folder import CONFIG, RECORD, holds_run, read_json

SHAPE_OF_THE_TASK = ("model", "history", "horizon")
UNSET_BY_NONE = ("graph", "batch_size", "epochs", "patience")


@dataclass(frozen=True)
class RunOptions(Checked):
    model: str = flag("weaver", "default: weaver", "{" + ",".join(MODELS) + "}")
    graph: str = flag(
        "auto",
        "the road graph, which IEEAFormer needs and Weaver's spatial factor is then restricted to; or `road` for "
        "the preset's; for Weaver also `correlation` (its default, found in the data) or `none`",
        "FILE",
    )
    history: Count = flag(12, "steps in (default: 12)", "STEPS")
    horizon: Count = flag(12, "steps out (default: 12)", "STEPS")
    holidays: str | None = flag(None, "a region such as US-MN or DE-BY, a file of dates, or DATE,DATE", "REGION")
    guard: bool = flag(True, "train on implausible readings too")
    seed: Annotated[int, Range(0, 2**63)] = flag(0, "default: 0", "S")
    max_batches: Count | None = flag(None, "cut each epoch and its validation short, for a quick trial", "N")
    test: bool = flag(True, "score the validation windows only")
    precision: Literal["bfloat16", "float32"] | None = flag(None, "default: bfloat16 where it is native")
    compile: bool | None = flag(None, "default: where the run is long enough to repay it")

    @property
    def graph_file(self) -> str | None:
        """`graph` is a kind, or else a file with the road graph."""
        return None if self.graph in get_args(GraphKind) else whole_path(self.graph)


@dataclass(frozen=True)
class Settings:
    data: str | None  # a path or a preset; None for data that came from memory
    run: RunOptions
    read: ReadOptions
    recipe: Recipe
    model: ModelConfig
    given: frozenset[str]  # the names that were set, not defaulted

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        values = {name: value for name, value in values.items() if value is not None or name not in UNSET_BY_NONE}
        version, model = values.pop("format", FORMAT), model_named(values.get("model", RunOptions.model))
        values = migrate(values, version, "run", model.name)
        owners = RunOptions, Recipe, model.config_type, ReadOptions
        refuse_unknown(
            values, ["data", *(name for owner in owners for name in owner.names())], f"the model {model.name}"
        )
        run = RunOptions(**RunOptions.pick(values))
        return cls(
            data=whole_path(values.get("data")),
            run=replace(run, graph=run.graph_file or run.graph, holidays=_whole_if_file(run.holidays)),
            read=ReadOptions.from_dict(values),
            recipe=replace(model.recipe, **Recipe.pick(values)),
            model=model.config_type(**model.config_type.pick(values | {"graph": "road"} if run.graph_file else values)),
            given=frozenset(values),
        )

    def to_dict(self) -> dict[str, Any]:
        """Every setting, in a form that JSON returns unchanged and `from_dict` accepts."""
        parts = asdict(self.run) | self.read.to_dict() | asdict(self.recipe) | asdict(self.model)
        return json.loads(json.dumps({"format": FORMAT, "data": self.data, **parts, "graph": self.run.graph}))


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML or JSON file, where `batch-size` may stand for `batch_size`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not a TOML (`epochs = 10`) or .json file of settings: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f'{path} must hold names and values, such as {{"epochs": 10}}')
    if path.name == CONFIG and holds_run(path.parent):  # before format 3, only a run's record had the number
        values.setdefault("format", read_json(path.with_name(RECORD))["format"])
    return {name.replace("-", "_"): value for name, value in values.items()}


def whole_path(name: object) -> str | None:
    """Paths are stored whole, so that a run can be resumed or scored from any folder. A preset keeps its name."""
    if name is None:
        return None
    path = Path(str(name)).expanduser()
    return str(name) if str(name).lower() in PRESETS and not path.is_file() else str(path.absolute())


def _whole_if_file(name: str | None) -> str | None:
    return whole_path(name) if name and os.path.isfile(Path(name).expanduser()) else name  # noqa: PTH113 (never raises)
