"""The default config: detectron2's keys, those that the models declare, and the user's own."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache

import torch
from detectron2.config import CfgNode, get_cfg

from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from .keys import DETECTRON2, Key, Keys, Stage
from .models import keys_of_class, registered_models
from .nodes import assign, flatten
from .run_keys import RUN_KEYS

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


def declared_keys() -> Keys:
    """The keys that any registered model reads."""
    return _joined_keys(tuple(registered_models().values()))


@cache
def _joined_keys(models: tuple[type, ...]) -> Keys:
    keys = dict(RUN_KEYS)
    for model in models:
        for name, key in keys_of_class(model).items():
            if keys.setdefault(name, key).default != key.default:
                raise PsgError(
                    f"{model.__name__} declares {name} again, with another default. "
                    "Set that value in its config file"
                )
    return keys


def declared_name(name: str) -> str:
    """The name that a key is declared under: its own, or its section's. It is "" if it has none."""
    keys = declared_keys()
    while name and name not in keys:
        name = name.rpartition(".")[0]
    return name


def declaration_of(name: str) -> Key | None:
    """The declaration of a key, or None for a user's key and for one that no model reads."""
    return declared_keys().get(declared_name(name))


def is_user_key(name: str) -> bool:
    """Whether a key that a config holds comes from neither detectron2 nor a declaration."""
    return name not in _detectron2_names() and name not in declared_keys()


@cache
def _detectron2_names() -> frozenset[str]:
    return frozenset(flatten(get_cfg()))


def stage_of(name: str) -> Stage | None:
    """What a key belongs to, or None if no model reads it. A user's key belongs to the model."""
    if is_user_key(name):
        return Stage.MODEL
    key = declaration_of(name)
    return key.stage if key else None
