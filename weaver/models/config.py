"""What a model forecasts, and how it is built. Saved models depend on the meaning of every field here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from weaver.errors import InputError
from weaver.models.settings import Count, Rate, Settings

WIDEST_HEAD = 256  # of the attention kernels


@dataclass(frozen=True)
class Task(Settings):
    num_nodes: Count
    history: Count = 12
    horizon: Count = 12
    steps_per_day: Count | None = None  # None: the data has no calendar


@dataclass(frozen=True)
class WeaverConfig(Settings):
    name: ClassVar[str] = "weaver"

    width: Count = 64
    dropout: Rate = 0.1
    profile: bool = True  # read each node's mean by weekday and time of day over the training span

    attention: bool = True
    score: Literal["tanimoto", "softmax", "cosine", "dot"] = "tanimoto"
    heads: Count = 4
    key_width: Count = 16
    code_width: Count = 16
    graph: Literal["none", "correlation", "road"] = "none"  # what the spatial factor is restricted to
    neighbors: Count = 12  # for "correlation"
    hops: Count = 2  # for "road"

    dictionary: bool = True
    atoms: Count = 32
    atom_width: Count = 16

    transition_width: Count = 256
    transition_blocks: Count = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attention:
            _check_heads("heads", self.heads, self.width)
        if self.key_width > WIDEST_HEAD:
            raise InputError(f"key_width must be at most {WIDEST_HEAD}, not {self.key_width}")


@dataclass(frozen=True)
class IEEAFormerConfig(Settings):
    name: ClassVar[str] = "ieeaformer"

    reading_width: Count = 24
    time_of_day_width: Count = 24
    weekday_width: Count = 24
    adaptive_width: Count = 80
    feed_forward_width: Count = 256
    dropout: Rate = 0.1

    temporal_layers: Count = 3
    temporal_heads: Count = 8
    kernel_size: Count = 3

    spatial_layers: Count = 3
    spatial_heads: Count = 4
    eigenvectors: Count = 8
    hops: Count = 6  # the short range
    similar_nodes: Count = 5  # the long range, a node itself included

    # The paper's three ablations.
    use_embeddings: bool = True
    use_convolution: bool = True
    use_masks: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_heads("temporal_heads", self.temporal_heads, self.width)
        _check_heads("spatial_heads", self.spatial_heads, self.width)

    @property
    def width(self) -> int:
        return self.reading_width + self.time_of_day_width + self.weekday_width + self.adaptive_width


ModelConfig = WeaverConfig | IEEAFormerConfig
CONFIGS: dict[str, type[ModelConfig]] = {WeaverConfig.name: WeaverConfig, IEEAFormerConfig.name: IEEAFormerConfig}


def make_config(name: str, overrides: Mapping[str, Any] | None = None) -> ModelConfig:
    """The default configuration of the model called `name`, with `overrides`."""
    if name not in CONFIGS:
        raise InputError(f"there is no model {name!r}; choose {' or '.join(CONFIGS)}")
    return CONFIGS[name].from_dict(overrides or {})


def _check_heads(name: str, heads: int, width: int) -> None:
    if width % heads or width // heads > WIDEST_HEAD:
        raise InputError(f"{name} ({heads}) must divide the width ({width}) into equal parts of at most {WIDEST_HEAD}")
