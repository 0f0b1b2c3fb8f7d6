"""VRD (Lu et al., 2016): each photo's name, with a list of relations that repeat their boxes.

The names of the classes and the predicates are in `objects.json` and `predicates.json`.
"""

import msgspec

from psg_blip.data.annotations import Coordinate, Index, decode_json

from .label_file import LabelFile
from .labels import Category, LabelFormat, LabelledObject, LabelledPhoto, Labels

CLASSES = "objects.json"
PREDICATES = "predicates.json"


class _Object(msgspec.Struct, frozen=True, gc=False):
    category: Index
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # top, bottom, left, right


class _Relation(msgspec.Struct, gc=False):
    predicate: Index
    subject: _Object
    object: _Object


def read_vrd(file: LabelFile) -> Labels:
    """Read a file such as `annotations_train.json`. It gives no sizes."""
    classes = _read_names(file, CLASSES)
    predicates = _read_names(file, PREDICATES)

    def convert(file_name: str, relations: list[_Relation]) -> LabelledPhoto:
        photo = LabelledPhoto(file_name, file_name, size=None)
        nodes: dict[_Object, int] = {}
        for relation in relations:
            subject = nodes.setdefault(relation.subject, len(nodes))
            object_ = nodes.setdefault(relation.object, len(nodes))
            predicate = _name(predicates, relation.predicate, PREDICATES)
            photo.relations.append((subject, object_, predicate))
        for entry in nodes:
            top, bottom, left, right = entry.bbox
            name = _name(classes, entry.category, CLASSES)
            photo.objects.append(LabelledObject(name, (left, top, right, bottom)))
        return photo

    return Labels(
        file.path,
        file.read_records(list[_Relation], convert),
        categories=[Category(number, name) for number, name in enumerate(classes)],
        has_repeated_boxes=True,
        needs_photos=False,
    )


def _read_names(file: LabelFile, companion: str) -> list[str]:
    return decode_json(file.required_companion(companion), list[str], "VRD's format")


def _name(names: list[str], number: int, companion: str) -> str:
    if number >= len(names):
        raise ValueError(f"{companion} has no name number {number}, counted from 0")
    return names[number]


def _is_vrd(file: LabelFile) -> bool:
    return bool(file.keys) and file.record_keys >= {"predicate", "subject", "object"}


VRD = LabelFormat("VRD", _is_vrd, read_vrd, (CLASSES, PREDICATES))
