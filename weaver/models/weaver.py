"""Weaver (Cheong, Davis and Choi, 2026): a phase dictionary, one pass of Kronecker attention, and a transition."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Annotated, ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.checked import Amount, Count, Range, Rate, flag
from weaver.models.calendar import CalendarEmbeddings, SmoothCalendar
from weaver.models.corruption import hide_readings, swap_profiles
from weaver.models.dictionary import PhaseDictionary
from weaver.models.dropout import Dropout
from weaver.models.forecaster import Forecaster, ModelConfig, Span, Task, Window, check_heads
from weaver.models.profile import WeeklyProfile
from weaver.models.recipe import Recipe
from weaver.models.transition import STATE_RMS, GatedBlock, NeighborRound, Regions
from weaver.nn import KroneckerAttention
from weaver_kernels import SpatialMask

EMBEDDING_STD = 0.1
CODE_STD = 0.5
CHANGE_GAIN = 3.0  # changes within a window are small beside the readings
# A longer span bears more passes before it is learned by heart. Without a profile, they must also teach the usual day.
WINDOWS_PER_EPOCH, EPOCHS_WITHOUT_PROFILE = 5000, 12
MOST_POSITIONS = 400_000_000  # (step, sensor) pairs that those further epochs may bring a run to: minutes of CPU
LEAST_POSITIONS = 1000  # a smaller window costs as much as this, in overhead
# At the peak rate, weights then forget in about an epoch, which keeps a short series from being learned by heart.
DECAY_PER_EPOCH, MOST_DECAY = 180, 2.0
CountOrNone = Annotated[int, Range(0)]


@dataclass(frozen=True)
class WeaverConfig(ModelConfig):
    """`graph="auto"` is "correlation" where there is data, and otherwise the mask, if one is given."""

    name = "weaver"

    width: Count = 16
    dropout: Rate = 0.0
    hidden_inputs: Rate = 0.2  # the share of training windows that lose some readings
    silent_sensors: Rate = 0.02  # the share of those windows' sensors that lose them all

    profile: bool = flag(True, "without each sensor's usual readings by weekday and time of day")
    half_life: Amount = 7.0  # in days, of a reading's weight in the profile's mean; 0 for no ageing
    median: bool = True  # the profile's second channel
    gates: bool = True  # the readout decides how far each forecast returns to the profile
    swapped_profiles: Rate = 0.04  # the share of nodes that training gives another's profile
    embedding_tables: bool = False  # of nodes and the calendar, beside the profile; without one they are always there

    attention: bool = flag(True, "without attention")
    score: Literal["tanimoto", "softmax", "cosine", "dot"] = flag("tanimoto", "the Kronecker pass's score")
    heads: Count = flag(2, "heads of the Kronecker pass", "N")
    key_width: Count = 16
    code_width: Count = 16
    neighbors: Count = 12  # for graph="correlation"
    hops: Count = 2  # for graph="road"
    attention_norm: bool = True  # bounds what one faulty sensor can do to its neighbours
    node_dropout: Rate = 0.25  # the share of nodes that training hides from attention

    dictionary: bool = flag(True, "without the phase dictionary")
    atoms: Count = 32
    atom_width: Count = 8

    transition_width: Count = 128
    transition_blocks: Count = 3
    shortcut: bool = True  # the transition also reads the inputs and the node's code directly

    rounds: CountOrNone = flag(2, "rounds of attention between neighbours; 0 leaves the paper's single pass", "N")
    round_heads: Count = 4
    round_key_width: Count = 8  # values are twice as wide
    regions: CountOrNone = 16  # learned averages of all nodes, which come with the rounds

    @property
    def needs_mask(self) -> bool:
        return self.attention and self.graph in ("correlation", "road")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attention:
            check_heads("heads", self.heads, self.width)


@dataclass(frozen=True)
class Explanation:
    """In head h, (step j, node n) acts on (step i, node m) with scale * temporal[:, h, i, j] * spatial[:, h, m, n]."""

    temporal: Tensor | None  # (B, H, P, P); None without attention
    spatial: Tensor | None  # (B, H, N, N), or the rows that were asked for
    scale: float
    dictionary: Tensor | None  # (B, N, atoms), summing to 1; None without a dictionary


class Weaver(Forecaster):
    """See `Forecaster` for the call. `mask` restricts the spatial factor.

    States are stored as (B, N, P, E), so that the transition reads each node's P x E without a copy; attention takes
    them as a transposed view.
    """

    name = WeaverConfig.name
    config_type = WeaverConfig
    recipe = Recipe(optimizer="muon", learning_rate=6e-3, weight_decay=0.2, batch_size=16, epochs=2)
    positions_per_batch, least_steps = 400_000, 1000
    hidden_layers = ("attention", "flatten", "blocks", "rounds.*.from_state", "rounds.*.merge", "regions.merge")
    sensor_axes: ClassVar = {
        "node_embedding": 0,
        "node_code": 0,
        "dictionary.log_temperature": 0,
        "regions.members": 1,
        "regions.mixture": 0,
    }
    config: WeaverConfig

    def __init__(self, task: Task, config: WeaverConfig | None = None, *, mask: SpatialMask | None = None) -> None:
        config = config or WeaverConfig()
        super().__init__(task, config)
        nodes, steps, width, hidden = task.num_nodes, task.history, config.width, config.transition_width

        # A profile says what is usual at each node and time. Tables of embeddings beside it would only memorise.
        tables = config.embedding_tables or not config.profile or task.steps_per_day is None
        self.smooth_calendar: SmoothCalendar | None = None
        if task.steps_per_day is not None:
            if tables:
                self.calendar = CalendarEmbeddings(task.steps_per_day, width, width, std=0.0)
            else:
                self.smooth_calendar = SmoothCalendar(task.steps_per_day, width)

        channels = 0
        if task.steps_per_day is not None and config.profile:
            self.profile = WeeklyProfile(
                task.steps_per_day,
                nodes,
                steps + task.horizon,
                half_life=config.half_life,
                median=config.median,
                holidays=task.holidays,
            )
            channels = self.profile.channels
            self.outlook = nn.Linear(channels * task.horizon, hidden, bias=False)
            self.reversion = nn.Parameter(torch.arange(1, task.horizon + 1) / (2 * task.horizon))

        self.dictionary = PhaseDictionary(task, config.atoms, config.atom_width) if config.dictionary else None
        # A constant feature stands in for the bias, whose gradient would be one more pass over (B, N, P, 2E).
        self.lift = nn.Linear(3 + channels + config.dictionary * config.atom_width, 2 * width, bias=False)
        self.node_embedding = nn.Parameter(EMBEDDING_STD * torch.randn(nodes, 1, width)) if tables else None
        self.step_embedding = nn.Parameter(EMBEDDING_STD * torch.randn(steps, width))

        self.attention: KroneckerAttention | None = None
        if config.attention:
            if mask is None and config.needs_mask:
                raise ValueError(f"graph={config.graph!r} needs a mask: give one, or use build_model")
            self.attention = KroneckerAttention(
                width,
                config.heads,
                score=config.score,
                key_dim=config.key_width,
                code_dim=config.code_width,
                mask=mask,
                bias=False,
            )
            nn.init.zeros_(self.attention.out_proj.weight)
            self.node_dropout = Dropout(config.node_dropout)
            self.step_code = nn.Parameter(CODE_STD * torch.randn(steps, config.code_width))
        if config.attention or config.shortcut:
            self.node_code = nn.Parameter(CODE_STD * torch.randn(nodes, config.code_width))

        self.flatten = nn.Linear(steps * width, hidden)
        self.blocks = nn.ModuleList(GatedBlock(hidden, config.dropout) for _ in range(config.transition_blocks))
        self.shortcut: nn.Linear | None = None
        if config.shortcut:
            self.shortcut = nn.Linear((3 + channels) * steps + config.code_width, hidden, bias=False)
        self.rounds = nn.ModuleList(
            NeighborRound(hidden, config.round_heads, config.round_key_width, config.code_width)
            for _ in range(config.attention * config.rounds)
        )
        self.regions = Regions(nodes, hidden, config.regions) if self.rounds and config.regions else None
        self.readout = nn.Linear(hidden, (1 + config.gates * channels) * task.horizon)
        nn.init.zeros_(self.readout.weight)
        nn.init.zeros_(self.readout.bias)

    @classmethod
    def build(cls, task: Task, config: WeaverConfig, span: Span) -> Self:
        from weaver.graphs import correlation_mask, short_range_mask

        config, mask = replace(config, graph="correlation") if config.graph == "auto" else config, None
        if config.needs_mask:
            road = span.graph if config.needs_road else None
            mask = short_range_mask(road, config.hops) if road else correlation_mask(span.series, config.neighbors)
        return cls(task, config, mask=mask)

    @classmethod
    def blank(cls, task: Task, config: WeaverConfig, mask: SpatialMask) -> Self:
        return cls(task, config, mask=mask if config.needs_mask else None)

    @classmethod
    def default_epochs(cls, config: WeaverConfig, windows: int, batch_size: int, positions: int) -> int:
        useful = max(round(windows / WINDOWS_PER_EPOCH), 0 if config.profile else EPOCHS_WITHOUT_PROFILE)
        affordable = MOST_POSITIONS // (windows * max(positions, LEAST_POSITIONS))
        return max(super().default_epochs(config, windows, batch_size, positions), min(useful, affordable))

    @classmethod
    def default_weight_decay(cls, steps_per_epoch: int) -> float:
        return min(max(cls.recipe.weight_decay, DECAY_PER_EPOCH / steps_per_epoch), MOST_DECAY)

    def _forecast(self, window: Window) -> Tensor:
        history, seen, profile = self._node_inputs(window)
        columns, last = self._columns(history, seen, profile), _last_observed(history, seen)
        state = self._lift(columns, window)
        if self.attention is not None:
            visible = self._for_attention(state)
            state = state + self.attention(visible, self.step_code, self.node_code).transpose(1, 2)
        hidden = self.flatten(state.flatten(2))
        if self.shortcut is not None:
            code = self.node_code.expand(history.shape[0], -1, -1)
            hidden = hidden + self.shortcut(torch.cat([*columns, CHANGE_GAIN * (history - last), code], dim=-1))
        if profile is None:
            return (last + self._transition(hidden)).transpose(1, 2)
        usual_change = profile[..., self.task.history :] - last[..., None]  # (B, N, channels, Q)
        outputs = self._transition(hidden + self.outlook(usual_change.flatten(2))).unflatten(
            -1, (-1, self.task.horizon)
        )
        pull = self.reversion / usual_change.shape[2]
        if self.config.gates:
            pull = pull + (outputs[:, :, 1:].tanh() if self.config.bounded else outputs[:, :, 1:])
        return (last + (pull * usual_change).sum(2) + outputs[:, :, 0]).transpose(1, 2)

    def _transition(self, hidden: Tensor) -> Tensor:
        """Blocks and rounds take turns; the regions come before the first round."""
        for index, (block, round) in enumerate(zip_longest(self.blocks, self.rounds)):
            if block is not None:
                hidden = block(hidden)
            if index == 0 and self.regions is not None:
                hidden = self.regions(hidden)
            if round is not None and self.attention is not None:
                hidden = round(hidden, self.node_code, self.attention.mask)
        return self.readout(hidden)

    @torch.no_grad()
    def explain(
        self,
        readings: Tensor,
        observed: Tensor | None = None,
        time_of_day: Tensor | None = None,
        weekday: Tensor | None = None,
        *,
        sensors: Tensor | None = None,
    ) -> Explanation:
        """The graphs and dictionary use behind a forecast, in eval mode. `sensors` picks rows of the spatial graph."""
        window = self._window(readings, observed, time_of_day, weekday, None)
        history, seen, profile = self._node_inputs(window)
        use = None if self.dictionary is None else self.dictionary.weights(history)
        if self.attention is None:
            return Explanation(None, None, 0.0, use)
        state = self._for_attention(self._lift(self._columns(history, seen, profile), window))
        temporal, spatial = self.attention.factor_maps(state, self.step_code, self.node_code, nodes=sensors)
        return Explanation(temporal, spatial, self.attention.output_scale(self.task.history, self.task.num_nodes), use)

    def _node_inputs(self, window: Window) -> tuple[Tensor, Tensor, Tensor | None]:
        """Readings with their gaps filled and the observed flags, both (B, N, P); the profile (B, N, C, P + Q)."""
        seen = window.observed.transpose(1, 2).contiguous()
        history = window.readings.transpose(1, 2).contiguous()
        if self.training:
            seen = hide_readings(seen, self.config.hidden_inputs, self.config.silent_sensors)
        if self.profile is None:
            return torch.where(seen, history, 0.0), seen, None
        profile = self.profile(window.time_of_day, window.weekday, window.first_row).transpose(1, 3).contiguous()
        if self.training:
            profile = swap_profiles(profile, self.config.swapped_profiles)
        return torch.where(seen, history, profile[:, :, 0, : self.task.history]), seen, profile

    def _columns(self, history: Tensor, seen: Tensor, profile: Tensor | None) -> list[Tensor]:
        """The readings, their flags and their deviations from each channel of the profile, each (B, N, P)."""
        usual = () if profile is None else profile[..., : self.task.history].unbind(2)
        return [history, seen.to(history.dtype), *(history - channel for channel in usual)]

    def _lift(self, columns: list[Tensor], window: Window) -> Tensor:
        """The state (B, N, P, E)."""
        history, flags, *deviations = columns
        steps, time_of_day, weekday = self.task.history, window.time_of_day, window.weekday
        features = torch.stack([history, flags, torch.ones_like(history), *deviations], dim=-1)
        if self.dictionary is not None:
            phases = self.dictionary(history)
            features = torch.cat([features.to(phases.dtype), phases], dim=-1)
        value, gate = (F.linear(features, weight) for weight in self.lift.weight.chunk(2))  # two contiguous halves
        state = value * gate.sigmoid()
        when: Tensor = self.step_embedding
        if self.calendar is not None:
            clock, day = self.calendar(time_of_day, weekday, steps)
            when = (when + clock + day)[:, None]
        if self.smooth_calendar is not None:
            when = (when + self.smooth_calendar(time_of_day, weekday, steps))[:, None]
        if self.node_embedding is not None:
            state = state + self.node_embedding.to(state.dtype)
        return state + when.to(state.dtype)

    def _for_attention(self, state: Tensor) -> Tensor:
        """(B, N, P, E) -> a view (B, P, N, E), with each node's P x E normalised, or in training perhaps dropped."""
        factor = state.new_ones(*state.shape[:2], 1, 1)
        if self.config.attention_norm:
            size = torch.linalg.vector_norm(state, dim=(2, 3), keepdim=True)
            factor = STATE_RMS * (state.shape[2] * state.shape[3]) ** 0.5 / (size + 1e-6)
        return (state * self.node_dropout(factor.to(state.dtype))).transpose(1, 2)


def _last_observed(history: Tensor, seen: Tensor) -> Tensor:
    """(B, N, P) -> (B, N, 1). A node with no reading at all gives its filled last step."""
    last = torch.where(seen, torch.arange(seen.shape[-1], device=seen.device), -1).amax(-1, keepdim=True)
    return history.gather(-1, last % seen.shape[-1])
