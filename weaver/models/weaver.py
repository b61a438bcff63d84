"""Weaver (Cheong, Davis and Choi, 2026): a phase dictionary, one pass of Kronecker attention, and a transition."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.checked import Amount, Count, Rate, flag
from weaver.errors import InputError
from weaver.models.calendar import CalendarEmbeddings, SmoothCalendar
from weaver.models.corruption import hide_readings, swap_profiles
from weaver.models.dictionary import PhaseDictionary
from weaver.models.dropout import Dropout
from weaver.models.forecaster import WIDEST_HEAD, Forecaster, ModelConfig, Span, Task, Window, check_heads
from weaver.models.profile import WeeklyProfile
from weaver.models.recipe import Recipe
from weaver.nn import KroneckerAttention
from weaver_kernels import SpatialMask

EMBEDDING_STD = 0.1
CODE_STD = 0.5
STATE_RMS = 0.3  # of a normalised state: about that of a fresh one, so that the codes beside it keep their say


@dataclass(frozen=True)
class WeaverConfig(ModelConfig):
    """`graph="auto"` is "correlation" where there is data, and otherwise the mask, if one is given."""

    name = "weaver"

    width: Count = 32
    dropout: Rate = 0.0
    hidden_inputs: Rate = 0.2  # the share of training windows that lose some readings

    profile: bool = flag(True, "without each sensor's usual readings by weekday and time of day")
    half_life: Amount = 7.0  # in days, of a reading's weight in the profile's mean; 0 for no ageing
    median: bool = True  # the profile's second channel
    gates: bool = True  # the readout decides how far each forecast returns to the profile
    swapped_profiles: Rate = 0.04  # the share of nodes that training gives another's profile
    embedding_tables: bool = False  # of nodes and the calendar, beside the profile; without one they are always there

    attention: bool = flag(True, "without attention")
    score: Literal["tanimoto", "softmax", "cosine", "dot"] = flag("tanimoto", "the attention score")
    heads: Count = flag(4, "attention heads", "N")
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
    transition_blocks: Count = 2

    @property
    def needs_mask(self) -> bool:
        return self.attention and self.graph in ("correlation", "road")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.attention:
            check_heads("heads", self.heads, self.width)
        if self.key_width > WIDEST_HEAD:
            raise InputError(f"key_width must be at most {WIDEST_HEAD}, not {self.key_width}")


@dataclass(frozen=True)
class Explanation:
    """In head h, (step j, node n) acts on (step i, node m) with scale * temporal[:, h, i, j] * spatial[:, h, m, n]."""

    temporal: Tensor | None  # (B, H, P, P); None without attention
    spatial: Tensor | None  # (B, H, N, N), or the rows that were asked for
    scale: float
    dictionary: Tensor | None  # (B, N, atoms), summing to 1; None without a dictionary


class GatedBlock(nn.Module):
    """A residual RMSNorm and SwiGLU block. The norm has no gain, which the linear map after it would absorb."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        self.dropout = Dropout(dropout)
        self.contract = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.expand(F.rms_norm(x, x.shape[-1:], eps=1e-6)).chunk(2, dim=-1)
        return x + self.contract(self.dropout(value * F.silu(gate)))


class Weaver(Forecaster):
    """See `Forecaster` for the call. `mask` restricts the spatial factor.

    States are stored as (B, N, P, E), so that the transition reads each node's P x E without a copy; attention takes
    them as a transposed view.
    """

    name = WeaverConfig.name
    config_type = WeaverConfig
    recipe = Recipe(optimizer="muon", learning_rate=4e-3, weight_decay=0.2, batch_size=8, epochs=2)
    positions_per_batch, least_steps = 400_000, 2000
    hidden_layers = ("attention", "flatten", "blocks")
    sensor_axes: ClassVar = {"node_embedding": 0, "node_code": 0, "dictionary.log_temperature": 0}
    config: WeaverConfig

    def __init__(self, task: Task, config: WeaverConfig | None = None, *, mask: SpatialMask | None = None) -> None:
        config = config or WeaverConfig()
        super().__init__(task, config)
        nodes, steps, width = task.num_nodes, task.history, config.width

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
            self.outlook = nn.Linear(channels * task.horizon, config.transition_width, bias=False)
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
            self.node_code = nn.Parameter(CODE_STD * torch.randn(nodes, config.code_width))

        self.flatten = nn.Linear(steps * width, config.transition_width)
        self.blocks = nn.Sequential(
            *(GatedBlock(config.transition_width, config.dropout) for _ in range(config.transition_blocks))
        )
        self.readout = nn.Linear(config.transition_width, (1 + config.gates * channels) * task.horizon)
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

    def _forecast(self, window: Window) -> Tensor:
        history, seen, profile = self._node_inputs(window)
        state = self._lift(history, seen, profile, window.time_of_day, window.weekday)
        if self.attention is not None:
            visible = self._for_attention(state)
            state = state + self.attention(visible, self.step_code, self.node_code).transpose(1, 2)
        hidden = self.flatten(state.flatten(2))
        last = _last_observed(history, seen)
        if profile is None:
            return (last + self.readout(self.blocks(hidden))).transpose(1, 2)
        usual_change = profile[..., self.task.history :] - last[..., None]  # (B, N, channels, Q)
        hidden = hidden + self.outlook(usual_change.flatten(2))
        outputs = self.readout(self.blocks(hidden)).unflatten(-1, (-1, self.task.horizon))
        pull = self.reversion / usual_change.shape[2]
        if self.config.gates:
            pull = pull + (outputs[:, :, 1:].tanh() if self.config.bounded else outputs[:, :, 1:])
        return (last + (pull * usual_change).sum(2) + outputs[:, :, 0]).transpose(1, 2)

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
        history, seen, profile = self._node_inputs(self._window(readings, observed, time_of_day, weekday, None))
        use = None if self.dictionary is None else self.dictionary.weights(history)
        if self.attention is None:
            return Explanation(None, None, 0.0, use)
        state = self._for_attention(self._lift(history, seen, profile, time_of_day, weekday))
        temporal, spatial = self.attention.factor_maps(state, self.step_code, self.node_code, nodes=sensors)
        return Explanation(temporal, spatial, self.attention.output_scale(self.task.history, self.task.num_nodes), use)

    def _node_inputs(self, window: Window) -> tuple[Tensor, Tensor, Tensor | None]:
        """Readings with their gaps filled and the observed flags, both (B, N, P); the profile (B, N, C, P + Q)."""
        seen = window.observed.transpose(1, 2).contiguous()
        history = window.readings.transpose(1, 2).contiguous()
        if self.training:
            seen = hide_readings(seen, self.config.hidden_inputs)
        if self.profile is None:
            return torch.where(seen, history, 0.0), seen, None
        profile = self.profile(window.time_of_day, window.weekday, window.first_row).transpose(1, 3).contiguous()
        if self.training:
            profile = swap_profiles(profile, self.config.swapped_profiles)
        return torch.where(seen, history, profile[:, :, 0, : self.task.history]), seen, profile

    def _lift(
        self, history: Tensor, seen: Tensor, profile: Tensor | None, time_of_day: Tensor | None, weekday: Tensor | None
    ) -> Tensor:
        """The state (B, N, P, E)."""
        steps = self.task.history
        columns = [history, seen.to(history.dtype), torch.ones_like(history)]
        if profile is not None:
            columns += [history - usual for usual in profile[..., :steps].unbind(2)]
        features = torch.stack(columns, dim=-1)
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
