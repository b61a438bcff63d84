"""The versions of what Weaver stores: run folders, config files and models' descriptions."""

from collections.abc import Mapping
from typing import Any

from weaver.errors import InputError

FORMAT = 3
# Formats 1 and 2 numbered a headerless file's columns in another way, which the reader keeps for settled options.
FORMER_NUMBERING = "ignore_columns,measure,sensor_column"
# FORMER[f][owner] has the settings that format f + 1 added or gave a new default, at their values in format f.
# An owner is a model's name, or "run" for the settings of training.
FORMER: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "weaver": {"width": 64, "dropout": 0.1, "graph": "none", "atom_width": 16, "transition_width": 256}
        | {"half_life": 0.0, "median": False, "gates": False, "embedding_tables": True, "attention_norm": False}
        | {"hidden_inputs": 0.0, "swapped_profiles": 0.0, "node_dropout": 0.0},
    },
    2: {
        "weaver": {
            "bounded": False,
            "shortcut": False,
            "rounds": 0,
            "width": 32,
            "heads": 4,
            "transition_blocks": 2,
            "silent_sensors": 0.0,
        },
        "ieeaformer": {"bounded": False},
        "run": {"guard": False, "settled": FORMER_NUMBERING},
    },
}


def migrate(settings: Mapping[str, Any], version: object, *owners: str) -> dict[str, Any]:
    """Settings of the format `version`, joined by those that keep their meaning in today's."""
    if type(version) is not int or not 1 <= version <= FORMAT:
        raise InputError(f"this Weaver reads formats 1 to {FORMAT}, not format {version!r}; upgrade it")
    migrated = dict(settings)
    for earlier in range(version, FORMAT):
        for owner in owners:
            migrated = FORMER[earlier].get(owner, {}) | migrated
    return migrated
