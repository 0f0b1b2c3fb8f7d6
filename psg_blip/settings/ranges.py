"""Checks each setting against the values that its key's declaration allows."""

from typing import Any

from detectron2.config import CfgNode

from psg_blip.config import Key
from psg_blip.config.declarations import declaration_of, declared_name, is_user_key, why_not_read
from psg_blip.config.defaults import default_config
from psg_blip.config.models import keys_of_model
from psg_blip.config.nodes import flatten

from .effects import refuse


def check_types(cfg: CfgNode) -> None:
    """Refuse a list whose items are of the wrong type. yacs checks only that it is a list."""
    defaults = flatten(default_config())
    faults = []
    for key, value in flatten(cfg).items():
        if not isinstance(value, list) or is_user_key(key) or not declaration_of(key):
            continue
        example = defaults[key] or ["a name"]
        if not all(_is_like(item, example[0]) for item in value):
            faults.append(f"{key} takes a list like {example}, not {value!r:.200}")
    refuse(faults)


def _is_like(item: Any, example: Any) -> bool:
    return type(item) is type(example) or (type(item) is int and type(example) is float)


def check_ranges(cfg: CfgNode) -> None:
    """Refuse, by name, each value that makes no sense. A key that has no effect is not checked."""
    model_keys = keys_of_model(cfg)
    faults = []
    checks = {}
    for key, value in flatten(cfg).items():
        if is_user_key(key) or why_not_read(key, cfg):
            continue
        declaration = model_keys[declared_name(key)]
        if wanted := _wanted(declaration, value):
            faults.append(f"{key} must be {wanted}, not {value!r}")
        if declaration.check:
            checks[key] = declaration.check
    refuse(faults)
    # Keys are compared with one another only once each is sound by itself.
    refuse(filter(None, (check(key, cfg) for key, check in checks.items())))


def _wanted(key: Key, value: Any) -> str:
    """What the value should have been, or "" if it is fine."""
    items = [value]
    if isinstance(value, list):
        if key.length is not None and len(value) != key.length:
            return f"a list of {key.length}"
        if not value and not key.may_be_empty:
            return "a list of one or more"
        items = value
    return "" if all(map(key.valid.holds, items)) else key.valid.text
