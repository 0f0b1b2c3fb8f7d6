"""These have moved to `psg_blip.config`."""

from psg_blip.config.defaults import default_config
from psg_blip.config.layers import COMMAND_LINE, Layer, apply_layer, load_config, load_layers
from psg_blip.config.nodes import Values, assign, flatten

__all__ = [
    "COMMAND_LINE",
    "Layer",
    "Values",
    "apply_layer",
    "assign",
    "default_config",
    "flatten",
    "load_config",
    "load_layers",
]
