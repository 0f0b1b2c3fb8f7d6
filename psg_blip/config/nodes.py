"""Reading and writing a nested config by dotted names, such as "SOLVER.BASE_LR"."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode

from psg_blip.utils.errors import PsgError

Values = dict[str, Any]  # by dotted name


def value_of(cfg: CfgNode, name: str) -> Any:
    """The value, or the section, that has this dotted name."""
    node = cfg
    for part in name.split("."):
        node = node[part]
    return node


def flatten(node: Mapping[str, Any], prefix: str = "") -> Values:
    """Each value under its dotted name. Tuples become lists, so that values can be compared."""
    values: Values = {}
    for part, value in node.items():
        name = f"{prefix}{part}"
        is_section = isinstance(value, Mapping)
        inner = flatten(value, f"{name}.") if is_section else {name: _with_lists(value)}
        if repeated := inner.keys() & values.keys():
            raise PsgError(f"{min(repeated)} is set twice")
        values |= inner
    return values


def _with_lists(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_lists(item) for item in value]
    return value


def differences(values: Values, earlier: Values) -> Values:
    """Those of `values` that `earlier` lacks, or has with another value."""
    return {name: value for name, value in values.items() if value != earlier.get(name)}


def assign(cfg: CfgNode, values: Values) -> None:
    """Set values that are known to be sound, such as another config's.

    A key or a section that `cfg` lacks is added, so that a user's own keys are never lost.
    """
    for name, value in values.items():
        *sections, last = name.split(".")
        node = cfg
        for section in sections:
            if section not in node:
                node[section] = CfgNode()
            node = node[section]
        node[last] = tuple(value) if isinstance(node.get(last), tuple) else value
