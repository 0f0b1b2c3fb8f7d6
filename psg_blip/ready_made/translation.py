"""From each source's words to OpenPSG's, by the model-labelled tables in tables/.

classes.csv gives the OpenPSG classes that a source's class may be. Its stand-ins are other classes
that take part in the same relations. Training sometimes puts one in the class's place, so that the
model learns of classes that no source has, such as a floor.

predicates.csv gives the OpenPSG predicates that a source's predicate may be, the likeliest first,
and whether subject and object change places. The first row that fits counts. A row may be only for
a subject or an object of one class, or of one of the groups in groups.csv.
"""

import csv
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from psg_blip.data.coco import COCO
from psg_blip.structures import plain_name

TABLES = Path(__file__).with_name("tables")
PREDICATES = (
    "over, in front of, beside, on, in, attached to, hanging from, on back of, falling off, "
    "going down, painted on, walking on, running on, crossing, standing on, lying on, sitting on, "
    "flying over, jumping over, jumping from, wearing, holding, carrying, looking at, guiding, "
    "kissing, eating, drinking, feeding, biting, catching, picking, playing with, chasing, "
    "climbing, cleaning, playing, touching, pushing, pulling, opening, cooking, talking to, "
    "throwing, slicing, driving, riding, parked on, driving on, about to hit, kicking, swinging, "
    "entering, exiting, enclosing, leaning on"
)
OPENPSG = replace(COCO, predicates=tuple(PREDICATES.split(", ")))
CLASS_IDS = {plain_name(name): index for index, name in enumerate(OPENPSG.classes)}


def is_stuff(label: int) -> bool:
    """Whether one of OpenPSG's classes is stuff."""
    return label >= len(OPENPSG.things)


def read_table(name: str) -> list[dict[str, str]]:
    """The rows of the file of this name in tables/."""
    with (TABLES / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _class_ids(cell: str) -> tuple[int, ...]:
    return tuple(CLASS_IDS[name] for name in cell.split("|") if name)


@dataclass(frozen=True)
class PredicateRule:
    """One row of predicates.csv, with OpenPSG's ids in place of the names."""

    subjects: tuple[int, ...]  # empty for any
    objects: tuple[int, ...]
    predicates: tuple[int, ...]
    is_reversed: bool

    def fits(self, subject: int | None, object_: int | None) -> bool:
        """Whether the rule holds between these two classes."""
        subject_fits = not self.subjects or subject in self.subjects
        object_fits = not self.objects or object_ in self.objects
        return subject_fits and object_fits

    def ordered(self, subject: int, object_: int) -> tuple[int, int]:
        """The source's subject and object, in the order that OpenPSG's predicate needs."""
        return (object_, subject) if self.is_reversed else (subject, object_)


class Translation:
    """The rows of the tables for one source.

    Args:
        source: "vrd", "vcoco", "hicodet" or "open_images".
    """

    def __init__(self, source: str) -> None:
        rows = [row for row in read_table("classes.csv") if row["source"] == source]
        self.classes = {row["name"]: _class_ids(row["classes"]) for row in rows}
        self.stand_ins = {row["name"]: _class_ids(row["stand_ins"]) for row in rows}
        if not rows:  # the source has COCO's own things
            self.classes = {name: (CLASS_IDS[name],) for name in OPENPSG.things}

        groups = {row["group"]: row["classes"] for row in read_table("groups.csv")}
        self.rules: dict[str, list[PredicateRule]] = defaultdict(list)
        for row in read_table("predicates.csv"):
            if row["source"] == source:
                rule = PredicateRule(
                    subjects=_class_ids(groups.get(row["subject"], row["subject"])),
                    objects=_class_ids(groups.get(row["object"], row["object"])),
                    predicates=tuple(map(OPENPSG.predicates.index, row["predicates"].split("|"))),
                    is_reversed=row["reversed"] == "yes",
                )
                self.rules[row["name"]].append(rule)

    def rule(
        self, name: str, subject: int | None = None, object_: int | None = None
    ) -> PredicateRule | None:
        """The rule for a predicate between two classes or, without them, its general rule."""
        rules = self.rules.get(name, ())
        return next((rule for rule in rules if rule.fits(subject, object_)), None)


@cache
def translation_of(source: str) -> Translation:
    """The source's translation, which is read once."""
    return Translation(source)
