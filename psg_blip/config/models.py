"""The model class that a config names, and what that class says of itself."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from psg_blip.utils.errors import PsgError


def check_model_names(cfg: CfgNode, place: str = "") -> None:
    name, backbone = cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.BACKBONE.NAME
    if not model_kinds(cfg):
        raise PsgError(
            f"{place}MODEL.META_ARCHITECTURE is {name!r}, which is not a model of psg-blip, such as CATQ"
        )
    if backbone not in BACKBONE_REGISTRY:
        raise PsgError(f"{place}MODEL.BACKBONE.NAME is {backbone!r}, which is not registered")


def model_kinds(cfg: CfgNode) -> set[str]:
    """The names of the model's class and of its bases, so that a subclass counts as its parent."""
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in META_ARCH_REGISTRY:
        return set()
    kinds = {kind.__name__ for kind in META_ARCH_REGISTRY.get(name).__mro__}
    return kinds if "BaseModel" in kinds else set()


def is_foreign_model(cfg: CfgNode) -> bool:
    """Whether the model's class is a user's own."""
    if not model_kinds(cfg):
        return False
    return not META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE).__module__.startswith(
        "psg_blip."
    )


def model_class(cfg: CfgNode) -> Any:
    """The subclass of `BaseModel` that MODEL.META_ARCHITECTURE names."""
    check_model_names(cfg)
    return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)


def scored_mode(cfg: CfgNode) -> str:
    """TEST.MODE or, if that is empty, the mode that the model is trained in."""
    modes = model_class(cfg).modes(cfg) if model_kinds(cfg) else ("sgdet",)
    return one_of("for this model, TEST.MODE", cfg.TEST.MODE or modes[0], modes)


def one_of(key: str, value: str, choices: tuple[str, ...]) -> str:
    """The value of a key in lower case, if it is among the choices."""
    if value.lower() not in choices:
        raise PsgError(f"{key} must be {' or '.join(choices)}, not {value!r}")
    return value.lower()
