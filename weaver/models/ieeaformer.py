"""IEEAFormer (Liu and Wang, 2025): attention over time, then over near and over similar nodes."""

from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weaver.checked import Count, Rate, flag
from weaver.errors import InputError
from weaver.models.calendar import CalendarEmbeddings
from weaver.models.dropout import Dropout
from weaver.models.forecaster import Forecaster, ModelConfig, Span, Task, Window, check_heads
from weaver.models.recipe import Recipe
from weaver.nn import MaskedSpatialAttention, TemporalContextAttention
from weaver.nn._linear import Linear
from weaver_kernels import SpatialMask


@dataclass(frozen=True)
class IEEAFormerConfig(ModelConfig):
    name = "ieeaformer"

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
    use_embeddings: bool = flag(True, "without the time and learned embeddings", name="embeddings")
    use_convolution: bool = flag(True, "without the temporal convolution", name="convolution")
    use_masks: bool = flag(True, "without the spatial masks", name="masks")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use_masks and self.graph in ("none", "correlation"):
            raise InputError("IEEAFormer's masks need the road graph: give --graph FILE, or --no-masks")
        check_heads("temporal_heads", self.temporal_heads, self.width)
        check_heads("spatial_heads", self.spatial_heads, self.width)

    @property
    def needs_road(self) -> bool:
        return self.use_masks or self.graph == "road"

    @property
    def width(self) -> int:
        return self.reading_width + self.time_of_day_width + self.weekday_width + self.adaptive_width


class PlainTemporalAttention(MaskedSpatialAttention):
    """Ordinary multi-head attention over each node's steps: the ablation without the convolution."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]  # the layer's options are about nodes
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class PostNormLayer(nn.Module):
    def __init__(self, attention: nn.Module, config: IEEAFormerConfig) -> None:
        super().__init__()
        self.attention = attention
        self.attention_norm = nn.LayerNorm(config.width)
        self.expand = Linear(config.width, config.feed_forward_width)
        self.contract = Linear(config.feed_forward_width, config.width)
        self.feed_forward_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x)))
        return self.feed_forward_norm(x + self.dropout(self.contract(F.relu(self.expand(x)))))


class IEEAFormer(Forecaster):
    """See `Forecaster` for the call.

    `short_range` and `long_range` mask the two spatial stacks, and `eigenvectors` (N, config.eigenvectors) are those of
    the road graph's Laplacian. All three are saved in the state dict.
    """

    name = IEEAFormerConfig.name
    config_type = IEEAFormerConfig
    recipe = Recipe(
        optimizer="adam",
        learning_rate=1e-3,
        weight_decay=1.5e-3,
        schedule="steps",
        milestones=(25, 45, 65),
        loss="huber",
        clip_norm=None,
        batch_size=16,
        epochs=100,
        patience=20,
    )
    positions_per_batch, least_steps = 100_000, 300
    hidden_layers = ("temporal", "short_range", "long_range", "merge")
    sensor_axes: ClassVar = {"adaptive": 1}
    config: IEEAFormerConfig
    eigenvectors: Tensor

    def __init__(
        self,
        task: Task,
        config: IEEAFormerConfig | None = None,
        *,
        short_range: SpatialMask | None = None,
        long_range: SpatialMask | None = None,
        eigenvectors: Tensor | None = None,
    ) -> None:
        config = config or IEEAFormerConfig()
        super().__init__(task, config)
        width = config.width
        if config.use_masks and (short_range is None or long_range is None):
            raise ValueError("give both masks, short_range and long_range, or turn use_masks off")

        # The reading's embedding takes over the share of any that is absent, so ablations keep the model's width.
        reading_width = width
        self.adaptive: nn.Parameter | None = None
        if config.use_embeddings:
            self.adaptive = nn.Parameter(torch.empty(task.history, task.num_nodes, config.adaptive_width))
            nn.init.xavier_uniform_(self.adaptive)
            reading_width -= config.adaptive_width
            if task.steps_per_day is not None:
                self.calendar = CalendarEmbeddings(
                    task.steps_per_day, config.time_of_day_width, config.weekday_width, std=1.0
                )
                reading_width -= config.time_of_day_width + config.weekday_width
        self.reading = nn.Linear(1, reading_width)

        self.temporal = nn.Sequential(*(self._temporal_layer() for _ in range(config.temporal_layers)))

        shape = (task.num_nodes, config.eigenvectors)
        if eigenvectors is not None and eigenvectors.shape != shape:
            raise ValueError(f"eigenvectors must be {shape}, not {tuple(eigenvectors.shape)}")
        self.register_buffer("eigenvectors", torch.zeros(shape))
        if eigenvectors is not None:
            self.eigenvectors.copy_(eigenvectors)
        self.position = nn.Linear(config.eigenvectors, width)

        self.short_range = self._spatial_stack(short_range)
        self.long_range = self._spatial_stack(long_range)
        self.merge = nn.Linear(2 * width, width)
        self.readout = nn.Linear(task.history * width, task.horizon)

    @classmethod
    def build(cls, task: Task, config: IEEAFormerConfig, span: Span) -> Self:
        from weaver.graphs import dtw_mask, laplacian_eigenvectors, short_range_mask

        if span.graph is None:
            return cls(task, config)
        return cls(
            task,
            config,
            short_range=short_range_mask(span.graph, config.hops) if config.use_masks else None,
            long_range=dtw_mask(span.series, config.similar_nodes) if config.use_masks else None,
            eigenvectors=torch.from_numpy(laplacian_eigenvectors(span.graph, config.eigenvectors)),
        )

    @classmethod
    def blank(cls, task: Task, config: IEEAFormerConfig, mask: SpatialMask) -> Self:
        return cls(task, config, short_range=mask, long_range=mask)

    def _forecast(self, window: Window) -> Tensor:
        readings = torch.where(window.observed, window.readings, 0.0)
        x = self.temporal(self._embed(readings, window.time_of_day, window.weekday))
        x = x + self.position(self.eigenvectors)
        return self._read_out(self.short_range(x), self.long_range(x))

    def _temporal_layer(self) -> PostNormLayer:
        config = self.config
        if not config.use_convolution:
            return PostNormLayer(PlainTemporalAttention(config.width, config.temporal_heads), config)
        return PostNormLayer(TemporalContextAttention(config.width, config.temporal_heads, config.kernel_size), config)

    def _spatial_stack(self, mask: SpatialMask | None) -> nn.Sequential:
        config = self.config
        mask = mask if config.use_masks else None
        layers = [
            MaskedSpatialAttention(config.width, config.spatial_heads, mask) for _ in range(config.spatial_layers)
        ]
        return nn.Sequential(*(PostNormLayer(layer, config) for layer in layers))

    def _embed(self, readings: Tensor, time_of_day: Tensor | None, weekday: Tensor | None) -> Tensor:
        """(B, P, N) -> (B, P, N, E)"""
        parts = [self.reading(readings[..., None])]
        if self.calendar is not None:
            parts += [part[:, :, None] for part in self.calendar(time_of_day, weekday, self.task.history)]
        if self.adaptive is not None:
            parts.append(self.adaptive)
        return torch.cat([part.to(parts[0].dtype).expand(*readings.shape, part.shape[-1]) for part in parts], dim=-1)

    def _read_out(self, near: Tensor, similar: Tensor) -> Tensor:
        """`readout` of each node's P x E in `merge(cat(near, similar))`: two (B, P, N, E) -> (B, Q, N).

        Nothing lies between the two linear maps, so their weights are multiplied first. That spares the wide product,
        the concatenation and a transposed copy.
        """
        by_step = self.readout.weight.unflatten(1, (self.task.history, self.config.width))  # (Q, P, E)
        for_near, for_similar = (by_step @ self.merge.weight).permute(1, 2, 0).chunk(2, dim=1)  # (P, E, Q)
        bias = (by_step * self.merge.bias).sum((1, 2)) + self.readout.bias
        steps = (near @ for_near).to(bias.dtype) + similar @ for_similar  # (B, P, N, Q)
        return (steps.sum(1) + bias).transpose(1, 2)
