"""What a model forecasts, and how it is built. Saved models depend on the meaning of every field here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, Self

from weaver.errors import InputError
from weaver.models.settings import Amount, Count, Rate, Settings

WIDEST_HEAD = 256  # of the attention kernels


def _check_heads(name: str, heads: int, width: int) -> None:
    if width % heads or width // heads > WIDEST_HEAD:
        raise InputError(f"{name} ({heads}) must divide the width ({width}) into equal parts of at most {WIDEST_HEAD}")


@dataclass(frozen=True)
class Task(Settings):
    num_nodes: Count
    history: Count = 12
    horizon: Count = 12
    steps_per_day: Count | None = None  # None: the data has no calendar


@dataclass(frozen=True)
class WeaverConfig(Settings):
    name: ClassVar[str] = "weaver"

    width: Count = 32
    dropout: Rate = 0.0
    hidden_inputs: Rate = 0.2  # the share of training windows that lose some readings

    profile: bool = True  # read each node's usual value by weekday and time of day over the training span
    half_life: Amount = 7.0  # in days, of a reading's weight in the profile's mean; 0 for no ageing
    median: bool = True  # the profile's second channel
    gates: bool = True  # the readout decides how far each forecast returns to the profile
    swapped_profiles: Rate = 0.04  # the share of nodes that training gives another's profile
    embedding_tables: bool = False  # of nodes and the calendar, beside the profile; without one they are always there

    attention: bool = True
    score: Literal["tanimoto", "softmax", "cosine", "dot"] = "tanimoto"
    heads: Count = 4
    key_width: Count = 16
    code_width: Count = 16
    # What the spatial factor is restricted to. "auto" is "correlation" where there is data, else the mask if given.
    graph: Literal["auto", "none", "correlation", "road"] = "auto"
    neighbors: Count = 12  # for "correlation"
    hops: Count = 2  # for "road"
    attention_norm: bool = True  # bounds what one faulty sensor can do to its neighbours
    node_dropout: Rate = 0.25  # the share of nodes that training hides from attention

    dictionary: bool = True
    atoms: Count = 32
    atom_width: Count = 8

    transition_width: Count = 128
    transition_blocks: Count = 2

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """A whole configuration that format 1 stored keeps its meaning: it gets none of the parts added since."""
        stored_by_format_1 = values.keys() >= asdict(FORMAT_1_WEAVER).keys() - ADDED_IN_FORMAT_2.keys()
        return super().from_dict({**ADDED_IN_FORMAT_2, **values} if stored_by_format_1 else values)

    @property
    def needs_mask(self) -> bool:
        return self.attention and self.graph in ("correlation", "road")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attention:
            _check_heads("heads", self.heads, self.width)
        if self.key_width > WIDEST_HEAD:
            raise InputError(f"key_width must be at most {WIDEST_HEAD}, not {self.key_width}")


ADDED_IN_FORMAT_2: dict[str, Any] = {  # each at the value that turns it off
    "hidden_inputs": 0.0,
    "half_life": 0.0,
    "median": False,
    "gates": False,
    "swapped_profiles": 0.0,
    "embedding_tables": True,
    "attention_norm": False,
    "node_dropout": 0.0,
}
# The default of release 0.1, for state dicts that were stored without their description.
FORMAT_1_WEAVER = WeaverConfig(
    width=64, dropout=0.1, graph="none", atom_width=16, transition_width=256, **ADDED_IN_FORMAT_2
)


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
