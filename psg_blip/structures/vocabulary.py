"""The names of the classes and the predicates."""

import re
from dataclasses import dataclass


def plain_name(name: str) -> str:
    """Less the endings by which COCO marks its stuff classes."""
    return re.sub(r"-(merged|other|stuff)\b", "", name)


@dataclass(frozen=True)
class Vocabulary:
    """Names of the labels. Classes count from 0, things first."""

    things: tuple[str, ...]
    stuff: tuple[str, ...]
    predicates: tuple[str, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.things + self.stuff

    def difference(self, other: "Vocabulary") -> str:
        """The first way in which the two differ, for an error message; empty if they are equal."""
        for kind in ("things", "stuff", "predicates"):
            ours, theirs = getattr(self, kind), getattr(other, kind)
            if len(ours) != len(theirs):
                return f"{len(ours)} {kind} against {len(theirs)}"
            for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                if a != b:
                    return f"{kind}[{index}] is {a!r} against {b!r}"
        return ""
