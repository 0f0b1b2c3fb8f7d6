"""V-COCO (Gupta and Malik, 2015), in Frederic Zhang's JSON: people's actions on COCO's classes."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from psg_blip.data.annotations import decode_json

from .box_graph import BoxGraph
from .labels import Box

# The file has no sizes. A photo is taken to be at least as large as COCO's smaller side often is.
MIN_SIDE = 427


class _Photo(msgspec.Struct):
    file_name: str
    boxes_h: list[Box]  # the person of each relation
    boxes_o: list[Box]  # its object
    actions: list[int]
    objects: list[int]


class _File(msgspec.Struct):
    annotations: list[_Photo]
    classes: list[str]  # the actions
    objects: list[str]


def read_vcoco(path: Path) -> Iterator[BoxGraph]:
    """Each photo's graph, in which a person who was drawn several times is one node."""
    file = decode_json(path, _File, "V-COCO's format")
    for photo in file.annotations:
        boxes = photo.boxes_h + photo.boxes_o
        width = max([MIN_SIDE, *(box[2] for box in boxes)])
        height = max([MIN_SIDE, *(box[3] for box in boxes)])
        graph = BoxGraph(photo.file_name, width, height)
        rows = zip(photo.boxes_h, photo.boxes_o, photo.objects, photo.actions, strict=True)
        for person_box, object_box, category, action in rows:
            person = graph.find_or_add("person", person_box)
            object_ = graph.find_or_add(file.objects[category], object_box)
            graph.relations.append((person, object_, file.classes[action]))
        yield graph
