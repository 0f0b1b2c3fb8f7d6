"""The model class that a config names, and what that class says of itself."""

from functools import cache
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY
from detectron2.utils.registry import Registry

from psg_blip.utils.errors import PsgError

from .keys import Keys
from .nodes import value_of
from .run_keys import RUN_KEYS

_IMPORT_ADVICE = (
    "If it is your own class, give --import MODULE, or in Python import its module first"
)


def registered_models() -> dict[str, Any]:
    """The subclasses of `BaseModel` in detectron2's registry, by name."""
    return {name: model for name, model in META_ARCH_REGISTRY if hasattr(model, "config_keys")}


def names_model(cfg: CfgNode) -> bool:
    """Whether MODEL.META_ARCHITECTURE names a registered subclass of `BaseModel`."""
    return cfg.MODEL.META_ARCHITECTURE in registered_models()


def model_class(cfg: CfgNode) -> Any:
    """The subclass of `BaseModel` that MODEL.META_ARCHITECTURE names."""
    check_model_names(cfg)
    return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)


@cache
def keys_of_class(model: type) -> Keys:
    """The keys that a model reads: a run's, then the `config_keys` of each base class in turn."""
    keys = dict(RUN_KEYS)
    for base in reversed(model.__mro__):
        keys |= vars(base).get("config_keys", {})
    return keys


def keys_of_model(cfg: CfgNode) -> Keys:
    """The keys that the config's model reads. If it names no model, they are a run's alone."""
    model = registered_models().get(cfg.MODEL.META_ARCHITECTURE)
    return keys_of_class(model) if model else RUN_KEYS


def check_model_names(cfg: CfgNode, place: str = "") -> None:
    """Refuse a config that names a class which is not loaded.

    Args:
        cfg: the whole config.
        place: begins the error message, as in "model_final.pth: ".
    """
    if not names_model(cfg):
        raise PsgError(
            f"{place}MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE!r}, which is not a "
            f"model of psg-blip ({', '.join(sorted(registered_models()))}). {_IMPORT_ADVICE}"
        )
    for name, registry in _registries(cfg).items():
        value = value_of(cfg, name)
        if value not in registry:
            loaded = ", ".join(sorted(known for known, _ in registry))
            raise PsgError(
                f"{place}{name} is {value!r}, which is not registered (these are: {loaded}). "
                f"{_IMPORT_ADVICE}"
            )


def _registries(cfg: CfgNode) -> dict[str, Registry]:
    """The registry of each key that names one of the model's classes."""
    registries = {
        "MODEL.META_ARCHITECTURE": META_ARCH_REGISTRY,
        "MODEL.BACKBONE.NAME": BACKBONE_REGISTRY,
    }
    for name, key in keys_of_model(cfg).items():
        if key.registry is not None:
            registries[name] = key.registry
    return registries


def user_class_names(cfg: CfgNode) -> list[str]:
    """The names of the model's classes that come from a user's own code."""
    names = []
    for key, registry in _registries(cfg).items():
        name = value_of(cfg, key)
        if not registry.get(name).__module__.startswith(("psg_blip.", "detectron2.")):
            names.append(name)
    return names


def is_foreign_model(cfg: CfgNode) -> bool:
    """Whether the model's class is a user's own."""
    model = registered_models().get(cfg.MODEL.META_ARCHITECTURE)
    return model is not None and not model.__module__.startswith("psg_blip.")


def scored_mode(cfg: CfgNode) -> str:
    """TEST.MODE or, if that is empty, the mode that the model is trained in."""
    modes = model_class(cfg).modes(cfg) if names_model(cfg) else ("sgdet",)
    return one_of("for this model, TEST.MODE", cfg.TEST.MODE or modes[0], modes)


def one_of(key: str, value: str, choices: tuple[str, ...]) -> str:
    """The value of a key in lower case, if it is among the choices."""
    if value.lower() not in choices:
        raise PsgError(f"{key} must be {' or '.join(choices)}, not {value!r}")
    return value.lower()
