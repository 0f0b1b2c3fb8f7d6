"""GQA's scene graphs (Hudson and Manning, 2019): each object lists its own relations."""

import sys

import msgspec

from psg_blip.data.annotations import Coordinate, Index

from .coco_file import corners
from .label_file import LabelFile
from .labels import LabelFormat, LabelledObject, LabelledPhoto, Labels


class _Relation(msgspec.Struct, gc=False):
    name: str
    object: str | int


class _Object(msgspec.Struct, gc=False):
    name: str
    x: Coordinate
    y: Coordinate
    w: Coordinate
    h: Coordinate
    relations: list[_Relation] = []


class _Record(msgspec.Struct, gc=False):
    height: Index
    width: Index
    objects: dict[str, _Object]


def read_gqa(file: LabelFile) -> Labels:
    """Read a file such as `train_sceneGraphs.json`. Attributes are not read."""
    return Labels(file.path, file.read_records(_Record, _labelled_photo), needs_photos=False)


def _labelled_photo(image_id: str, record: _Record) -> LabelledPhoto:
    photo = LabelledPhoto(image_id, f"{image_id}.jpg", (record.height, record.width))
    index_of_id = {object_id: index for index, object_id in enumerate(record.objects)}
    for object_id, entry in record.objects.items():
        box = corners(entry.x, entry.y, entry.w, entry.h)
        photo.objects.append(LabelledObject(sys.intern(entry.name), box, id=object_id))
        for relation in entry.relations:
            object_ = index_of_id.get(str(relation.object))
            if object_ is None:
                raise ValueError(f"a relation names object {relation.object}, which is not listed")
            photo.relations.append((index_of_id[object_id], object_, sys.intern(relation.name)))
    return photo


def _is_gqa(file: LabelFile) -> bool:
    return bool(file.keys) and file.record_keys >= {"objects", "width", "height"}


GQA = LabelFormat("GQA", _is_gqa, read_gqa)
