"""HICO-DET (Chao et al., 2018), in Frederic Zhang's JSON: people's actions on COCO's classes."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from psg_blip.data.annotations import decode_json

from .box_graph import BoxGraph
from .labels import Box


class _Photo(msgspec.Struct):
    boxes_h: list[Box]  # the person of each relation
    boxes_o: list[Box]  # its object
    object: list[int]
    verb: list[int]


class _File(msgspec.Struct):
    annotation: list[_Photo]
    filenames: list[str]
    size: list[tuple[int, int]]  # width, height
    objects: list[str]
    verbs: list[str]


def read_hicodet(path: Path) -> Iterator[BoxGraph]:
    """Each photo's graph, in which a person who was drawn several times is one node."""
    file = decode_json(path, _File, "HICO-DET's format")
    for photo, name, size in zip(file.annotation, file.filenames, file.size, strict=True):
        graph = BoxGraph(name, *size)
        rows = zip(photo.boxes_h, photo.boxes_o, photo.object, photo.verb, strict=True)
        for person_box, object_box, category, verb in rows:
            class_name = file.objects[category].replace("_", " ")
            person = graph.find_or_add("person", _from_zero(person_box))
            object_ = graph.find_or_add(class_name, _from_zero(object_box))
            graph.relations.append((person, object_, file.verbs[verb]))
        yield graph


def _from_zero(box: Box) -> Box:
    """The file counts pixels from 1, and includes both ends."""
    return box[0] - 1, box[1] - 1, box[2], box[3]
