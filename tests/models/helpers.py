import torch

from tests.nn.helpers import make_mask
from weaver.formats import migrate
from weaver.models import IEEAFormer, Task, Weaver
from weaver.models.build import model_named

TASK = Task(num_nodes=7, history=5, horizon=3, steps_per_day=24)
SMALL = {
    "weaver": {"width": 8, "heads": 2, "key_width": 3, "atoms": 5, "atom_width": 2, "transition_width": 16},
    "ieeaformer": {
        **{"reading_width": 3, "time_of_day_width": 2, "weekday_width": 2, "adaptive_width": 5},
        **{"feed_forward_width": 16, "temporal_heads": 4, "spatial_heads": 2, "eigenvectors": 2},
        **{"temporal_layers": 1, "spatial_layers": 2},
    },
}
VARIANTS = [
    ("weaver", {}),
    ("weaver", {"graph": "none"}),
    ("weaver", migrate(SMALL["weaver"] | {"dropout": 0.0, "graph": "auto"}, 1, "weaver")),
    ("weaver", {"score": "softmax", "graph": "road"}),
    ("weaver", {"score": "cosine", "dictionary": False}),
    ("weaver", {"score": "dot", "profile": False}),
    ("weaver", {"attention": False}),
    ("weaver", {"rounds": 0, "shortcut": False}),
    ("weaver", {"rounds": 3, "transition_blocks": 1, "regions": 0}),
    ("ieeaformer", {}),
    ("ieeaformer", {"use_embeddings": False}),
    ("ieeaformer", {"use_convolution": False}),
    ("ieeaformer", {"use_masks": False}),
]


def small_config(name, **overrides):
    return model_named(name).config_type.from_dict(SMALL[name] | overrides)


def make_model(name, task=TASK, **overrides):
    """With random weights throughout, since those that start at zero would hide everything before them."""
    torch.manual_seed(0)
    config, nodes = small_config(name, **overrides), task.num_nodes
    if name == "weaver":
        model = Weaver(task, config, mask=None if config.graph == "none" else make_mask(nodes))
    else:
        masks = {"short_range": make_mask(nodes), "long_range": make_mask(nodes, seed=1)}
        model = IEEAFormer(task, config, **masks, eigenvectors=torch.randn(nodes, 2))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        if getattr(model, "profile", None) is not None:
            for table in model.profile.buffers():
                table.normal_()
    return model


def make_window(task=TASK, batch=3):
    """readings, observed, time_of_day, weekday"""
    generator = torch.Generator().manual_seed(1)
    readings = torch.randn(batch, task.history, task.num_nodes, generator=generator)
    observed = torch.rand(readings.shape, generator=generator) < 0.8
    observed[:1, :, 0] = False
    if task.steps_per_day is None:
        return readings, observed, None, None
    steps = torch.randint(1000, (batch, 1), generator=generator) + torch.arange(task.history + task.horizon)
    return readings, observed, steps % task.steps_per_day, steps // task.steps_per_day % 7
