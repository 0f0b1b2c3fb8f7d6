"""Whether a config key has an effect, so that no setting is ever silently ignored.

A key has an effect if the model declares it in `config_keys`, and its conditions hold.
"""

from collections.abc import Iterable

from detectron2.config import CfgNode

from psg_blip.config import Stage, is_foreign_model
from psg_blip.config.declarations import is_user_key, stage_of, why_not_read
from psg_blip.config.defaults import default_config
from psg_blip.config.layers import COMMAND_LINE, Layer
from psg_blip.config.models import names_model
from psg_blip.config.nodes import assign, flatten
from psg_blip.config.run_keys import UNREAD_KEYS
from psg_blip.utils.errors import PsgError

__all__ = ["Stage", "effective_config", "ineffective", "refuse", "stage_of", "why_no_effect"]

# demo.yaml, and so users' copies of it, sets this for MODEL.CATQ.GROUNDED on the command line.
KEPT_READY = {"MODEL.INFERENCE.MISSED_END_THRESHOLD": 0.5}


def why_no_effect(key: str, cfg: CfgNode) -> str:
    """Say why a key has no effect.

    Args:
        key: a dotted name, such as "SOLVER.GAMMA".
        cfg: the whole config.

    Returns:
        The reason, which can follow the word "as"; or "" if the key has an effect.
    """
    if is_user_key(key):
        return ""
    if key.startswith("MODEL.") and is_foreign_model(cfg):
        return ""  # a user's own class may read any of them
    return why_not_read(key, cfg)


def ineffective(layers: Iterable[Layer], cfg: CfgNode) -> dict[str, str]:
    """Find the settings that have no effect.

    Args:
        layers: the files and the command line.
        cfg: the config that the run will use.

    Returns:
        Each key that a layer changed to no effect, with a sentence that says so.
    """
    faults = {}
    for layer in layers:
        for key in _keys_to_check(layer):
            reason = why_no_effect(key, cfg)
            if reason and not _is_excused(key, layer):
                faults[key] = f"{key} in {layer.source} has no effect, as {reason}"
    return faults


def _keys_to_check(layer: Layer) -> list[str]:
    is_full_dump = "GLOBAL.HACK" in layer.written  # such as a run's config.yaml
    if is_full_dump:
        return list(layer.changed)
    return [*layer.changed, *(key for key in layer.written if key in UNREAD_KEYS)]


def _is_excused(key: str, layer: Layer) -> bool:
    value = layer.written[key]
    if value == "":  # an empty name asks for nothing
        return True
    if layer.source == COMMAND_LINE:
        return False
    if key in KEPT_READY and value == KEPT_READY[key]:
        return True
    if stage_of(key) and not names_model(layer.result):  # a base for several models
        return True
    # A config for one model can be the base of a config for another.
    return not why_no_effect(key, layer.result)


def refuse(faults: Iterable[str]) -> None:
    """Raise one error that lists all the faults, if there are any."""
    if message := "; ".join(faults):
        raise PsgError(message)


def effective_config(cfg: CfgNode) -> CfgNode:
    """A copy in which each key that has no effect is at its default."""
    defaults = flatten(default_config())
    copy = cfg.clone()
    copy.defrost()
    assign(copy, {key: value for key, value in defaults.items() if why_no_effect(key, cfg)})
    return copy
