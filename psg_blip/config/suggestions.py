"""The error message for a key that does not exist."""

from difflib import SequenceMatcher

from detectron2.config import CfgNode

from .declarations import stage_of
from .nodes import flatten

MIN_SIMILARITY = 0.6


def unknown_key_message(key: str, cfg: CfgNode) -> str:
    """Say that `cfg` has no such key, and suggest the nearest key that is read, in any section."""
    message = f"there is no config key {key}"
    known = [name for name in flatten(cfg) if stage_of(name)]
    nearest = max(known, key=lambda name: _similarity(key, name))
    section = key.rpartition(".")[0]
    if _similarity(key, nearest) >= MIN_SIMILARITY:
        nearest_section, _, last = nearest.rpartition(".")
        message += f"; did you mean {last if nearest_section == section else nearest}?"
    else:
        message += "."
    if section and not any(name.startswith(f"{section}.") for name in known):
        message += " If your own code adds it, give --import MODULE"
    return message.removesuffix(".")


def _similarity(typed: str, name: str) -> float:
    """From 0 to 1. The last part counts as much as the whole, as the section may be wrong."""
    typed = typed[:200].upper()
    name = name.upper()
    whole = SequenceMatcher(None, typed, name).ratio()
    last = SequenceMatcher(None, typed.rpartition(".")[2], name.rpartition(".")[2]).ratio()
    return (whole + last) / 2
