"""The names of the classes and the predicates."""

import re
from dataclasses import dataclass


def plain_name(name: str) -> str:
    """A class's name without the endings that mark COCO's stuff: "sky" for "sky-other-merged"."""
    return re.sub(r"-(merged|other|stuff)\b", "", name)


@dataclass(frozen=True)
class Vocabulary:
    """The names of a dataset's or a model's labels. Labels count from 0.

    Attributes:
        things: the classes whose objects can be counted, such as "person".
        stuff: the other classes, such as "sky". Their labels follow those of the things.
        predicates: the kinds of relation, such as "riding".
    """

    things: tuple[str, ...]
    stuff: tuple[str, ...]
    predicates: tuple[str, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        """The things, then the stuff."""
        return self.things + self.stuff

    def difference(self, other: "Vocabulary") -> str:
        """The first way in which the two differ, for an error message. Empty if they are equal."""
        for kind in ("things", "stuff", "predicates"):
            names = getattr(self, kind)
            other_names = getattr(other, kind)
            if len(names) != len(other_names):
                return f"{len(names)} {kind} against {len(other_names)}"
            for index, (name, other_name) in enumerate(zip(names, other_names, strict=True)):
                if name != other_name:
                    return f"{kind}[{index}] is {name!r} against {other_name!r}"
        return ""
