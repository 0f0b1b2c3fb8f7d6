"""The default config: detectron2's keys, those that the models declare, and the user's own."""

from collections.abc import Callable
from copy import deepcopy

import torch
from detectron2.config import CfgNode, get_cfg

from psg_blip.structures import Vocabulary

from .declarations import declared_keys
from .keys import DETECTRON2
from .nodes import assign

AddConfig = Callable[[CfgNode], None]

_user_configs: list[AddConfig] = []


def add_psg_config(cfg: CfgNode) -> None:
    """Add psg-blip's keys to a detectron2 config, and those given to `register_config`.

    The defaults are the paper's. Where there is no GPU, MODEL.DEVICE becomes the CPU.
    """
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    for name, key in declared_keys().items():
        if key.default is not DETECTRON2:
            assign(cfg, {name: deepcopy(key.default)})
    for add_config in _user_configs:
        add_config(cfg)


def register_config(add_config: AddConfig) -> AddConfig:
    """A decorator for your own `add_*_config(cfg)`: every config from now on gets its keys."""
    _user_configs.append(add_config)
    return add_config


def default_config() -> CfgNode:
    """The config that a run starts from, before any file is read."""
    cfg = get_cfg()
    add_psg_config(cfg)
    cfg.MODEL.DEVICE = "auto"
    return cfg


def set_vocabulary(cfg: CfgNode, vocabulary: Vocabulary) -> None:
    """Write the names of the classes and predicates into MODEL.VOCABULARY."""
    names = cfg.MODEL.VOCABULARY
    names.THINGS = list(vocabulary.things)
    names.STUFF = list(vocabulary.stuff)
    names.PREDICATES = list(vocabulary.predicates)
