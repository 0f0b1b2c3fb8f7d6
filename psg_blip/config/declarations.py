"""Looks a key up in the declarations of all registered models."""

from functools import cache

from detectron2.config import CfgNode, get_cfg

from psg_blip.utils.errors import PsgError

from .keys import Key, Keys, Stage
from .models import keys_of_class, keys_of_model, registered_models
from .nodes import flatten
from .run_keys import RUN_KEYS, UNREAD_KEYS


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


def why_not_read(key: str, cfg: CfgNode) -> str:
    """Why the declarations say that the model does not read a key, or "" if it does."""
    name = declared_name(key)
    if key in UNREAD_KEYS:
        return f"psg-blip does not read it: {UNREAD_KEYS[key]}"
    if not name:
        return "psg-blip does not read it"
    declaration = keys_of_model(cfg).get(name)
    if declaration is None:
        return f"it needs the model {' or '.join(models_that_read(name))}"
    for condition in declaration.needs:
        if not condition.holds(cfg):
            return f"it needs {condition.text}"
    return ""


def models_that_read(name: str) -> list[str]:
    """The names of the registered models that declare this key."""
    models = registered_models()
    return sorted(model for model in models if name in keys_of_class(models[model]))
