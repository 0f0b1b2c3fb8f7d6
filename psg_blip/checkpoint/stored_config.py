"""Reads the config that a checkpoint stores, and applies it to a run's."""

from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from psg_blip.config import OnResume, Stage, add_psg_config, check_model_names, model_class
from psg_blip.config.declarations import declared_keys, is_user_key, stage_of, why_not_read
from psg_blip.config.nodes import Values, assign, flatten


def parse_config(text: str) -> CfgNode:
    """The config in this YAML. A key that is newer than the checkpoint has its default."""
    cfg = get_cfg()
    add_psg_config(cfg)
    _merge(yaml.safe_load(text), cfg)
    return cfg


def _merge(source: dict[str, Any], target: CfgNode) -> None:
    """Unlike yacs, this keeps unknown keys, which are a user's own, and evaluates no text."""
    for name, value in source.items():
        if "." in name:
            raise ValueError(f"{name!r:.40} is no name of a key")
        if name not in target:
            target.update(CfgNode({name: value}))
        elif isinstance(target[name], CfgNode):
            _merge(value, target[name])
        elif isinstance(target[name], list | tuple):
            target[name] = type(target[name])(value)
        elif target[name] is None or isinstance(value, str) == isinstance(target[name], str):
            target[name] = value
        else:
            raise TypeError(f"{name} is {value!r:.40}")


def model_settings(cfg: CfgNode) -> Values:
    """What a checkpoint decides: MODEL and INPUT, less a run's own keys, and the user's keys."""
    settings = {}
    for name, value in flatten(cfg).items():
        is_of_model = name.startswith(("MODEL.", "INPUT.")) and stage_of(name) != Stage.RUN
        if is_of_model or is_user_key(name):
            settings[name] = value
    return settings


def apply_stored_config(stored: CfgNode, cfg: CfgNode, source: str) -> None:
    """Make `cfg` describe a checkpoint's model, once all its classes are seen to be loaded.

    Args:
        stored: the checkpoint's config.
        cfg: changed in place.
        source: the checkpoint's name.
    """
    assign(cfg, model_settings(stored))
    cfg.MODEL.WEIGHTS = source
    cfg.MODEL.TIMM.WEIGHTS = ""  # the checkpoint holds the backbone
    check_model_names(cfg, f"{source}: ")
    model_class(cfg).check_stored_config(cfg, source)
    # The model has checked only the file names that it declares, so the others are dropped.
    for name, key in declared_keys().items():
        names_file = key.stage == Stage.MODEL and key.on_resume == OnResume.MOVED_FILE
        if names_file and why_not_read(name, cfg):
            assign(cfg, {name: ""})
