"""The sets of values that a config key may take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """The values that a key may take.

    Attributes:
        text: completes the words "it must be", as in "over 0".
        holds: takes one value.
        choices: all the values, if they can be listed.
    """

    text: str
    holds: Callable[[Any], bool]
    choices: tuple[Any, ...] = ()


def is_number(value: Any) -> bool:
    """Whether it is an int or a float. A boolean is not."""
    return type(value) in (int, float)


def choices(*values: Any) -> Range:
    """Only these values."""
    listed = ", ".join(map(repr, values))
    return Range(f"one of {listed}", lambda value: value in values, values)


# This is every key's default, so it lets texts and booleans pass.
POSITIVE = Range("over 0", lambda value: not is_number(value) or 0 < value < math.inf)
NON_NEGATIVE = Range("0 or more", lambda value: 0 <= value < math.inf)
UP_TO_ONE = Range("from 0 to 1", lambda value: 0 <= value <= 1)
UNDER_ONE = Range("from 0 to under 1", lambda value: 0 <= value < 1)
ANY_VALUE = Range("anything", lambda value: True)
