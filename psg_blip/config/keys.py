"""How a config key is declared.

A model lists the keys that it reads in the `config.py` of its folder, and names that table as its
`config_keys`. The defaults, the checks of a run's settings and docs/config.md all come from there:

    MY_KEYS = {
        "MODEL.MY.ENABLED": Key(False, "Whether to add my module."),
        "MODEL.MY.DROPOUT": Key(
            0.1,
            "The share of its features that training drops.",
            Stage.TRAINING,
            valid=UNDER_ONE,
            needs=[is_set("MODEL.MY.ENABLED")],
        ),
    }

To read keys that another model declares, join its table: `MY_KEYS = LABEL_KEYS | {...}`.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry

from .nodes import value_of
from .ranges import POSITIVE, Range

# Stands for the default of a key, or of a whole section, that detectron2 already has.
DETECTRON2 = object()


class Stage(Enum):
    """What a key belongs to. This decides whether a checkpoint or the user sets it."""

    RUN = auto()  # what a run reads, and where and how it computes; never a checkpoint's
    MODEL = auto()  # the architecture, which a checkpoint gives
    TRAINING = auto()  # refused with --eval-only
    INFERENCE = auto()  # a checkpoint gives it, and the user may change it


class OnResume(Enum):
    """How a key may change when a run is resumed."""

    FIXED = auto()
    FREE = auto()
    MOVED_FILE = auto()  # it may name the same file in another place
    LONGER_RUN = auto()  # it may change if the run gets more steps


@dataclass(frozen=True)
class Condition:
    """Something that is true of a config, or is not.

    Attributes:
        text: completes the words "it needs", as in "a GPU".
        holds: takes the whole config.
    """

    text: str
    holds: Callable[[CfgNode], object]


@dataclass(frozen=True)
class Key:
    """The declaration of one config key.

    Attributes:
        default: its value, or `DETECTRON2` for a key or a section that detectron2 declares.
        help: one or two whole sentences, for docs/config.md.
        stage: what it belongs to.
        valid: the values that it may take; for a list, those of each item. Unless this says
            otherwise, a number must be over 0, and a text or a boolean may be anything.
        length: the number of items that a list must have.
        may_be_empty: whether a list may have no items.
        check: compares it with other keys. It takes the key's name and the config, and returns
            the error message, or "" if all is well.
        registry: for a key that names a class, the registry that must hold it.
        needs: the key has an effect only where all of these hold. Setting it elsewhere is refused.
        on_resume: how it may change when a run is resumed.
    """

    default: Any
    help: str
    stage: Stage = Stage.MODEL
    _: KW_ONLY
    valid: Range = POSITIVE
    length: int | None = None
    may_be_empty: bool = False
    check: Callable[[str, CfgNode], str] | None = None
    registry: Registry | None = None
    needs: Sequence[Condition] = ()
    on_resume: OnResume = OnResume.FIXED


Keys = dict[str, Key]  # by dotted name, as in "SOLVER.BASE_LR"


def only_if(condition: Condition, keys: Keys) -> Keys:
    """The same keys, each of which now also needs `condition` to have an effect."""
    return {name: replace(key, needs=[condition, *key.needs]) for name, key in keys.items()}


def is_set(name: str) -> Condition:
    """The key of this name is true, or is not empty or zero."""
    return Condition(name, lambda cfg: value_of(cfg, name))


def is_empty(name: str) -> Condition:
    """The key of this name is false, empty or zero."""
    return Condition(f"no {name}", lambda cfg: not value_of(cfg, name))


def equals(name: str, value: object) -> Condition:
    """The key of this name has this value."""
    return Condition(f"{name} {value}", lambda cfg: value_of(cfg, name) == value)


def differs(name: str, value: object) -> Condition:
    """The key of this name has any other value."""
    return Condition(f"a {name} other than {value}", lambda cfg: value_of(cfg, name) != value)


def either(*conditions: Condition) -> Condition:
    """At least one of the conditions holds."""
    text = ", or ".join(condition.text for condition in conditions)
    return Condition(text, lambda cfg: any(condition.holds(cfg) for condition in conditions))


def divides(whole: str) -> Callable[[str, CfgNode], str]:
    """A `Key.check`: the key named `whole` must be a multiple of the checked key."""

    def check(name: str, cfg: CfgNode) -> str:
        total = value_of(cfg, whole)
        part = value_of(cfg, name)
        return f"{whole} {total} must be a multiple of {name} {part}" if total % part else ""

    return check
