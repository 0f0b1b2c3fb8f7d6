"""Visual Genome (Krishna et al., 2017): `relationships.json` and `scene_graphs.json`.

The first repeats both objects in each relation. The second lists the objects once, and its
relations name their ids. The photos' sizes are in `image_data.json`, which may be absent.
"""

import sys

import msgspec

from psg_blip.data.annotations import Coordinate, Index

from .coco_file import corners
from .label_file import LabelFile
from .labels import LabelFormat, LabelledObject, LabelledPhoto, Labels

IMAGE_DATA = "image_data.json"


class _Object(msgspec.Struct, gc=False):
    object_id: int
    x: Coordinate
    y: Coordinate
    w: Coordinate
    h: Coordinate
    # Releases differ in which of these they have, even within one file.
    name: str = ""
    names: tuple[str, ...] = ()


class _Relationship(msgspec.Struct, gc=False):
    predicate: str
    subject: _Object | None = None
    object: _Object | None = None
    subject_id: int | None = None
    object_id: int | None = None


class _Record(msgspec.Struct, gc=False):
    image_id: int
    relationships: list[_Relationship]
    objects: list[_Object] = []


class _ImageData(msgspec.Struct):
    image_id: int
    height: Index
    width: Index


def read_visual_genome(file: LabelFile) -> Labels:
    """Read either file. A relation that names an unlisted object is left out, and counted."""
    sizes = _read_sizes(file)
    dangling = 0

    def convert(_: str, record: _Record) -> LabelledPhoto:
        nonlocal dangling
        photo = _labelled_photo(record, sizes.get(record.image_id))
        dangling += len(record.relationships) - len(photo.relations)
        return photo

    photos = file.read_records(_Record, convert)
    labels = Labels(file.path, photos, has_repeated_boxes=True, needs_photos=False)
    if dangling:
        labels.notices.append(
            f"{dangling} relations of {file.path} name an object that their record does not list, "
            "so they are left out"
        )
    return labels


def _labelled_photo(record: _Record, size: tuple[int, int] | None) -> LabelledPhoto:
    photo = LabelledPhoto(record.image_id, f"{record.image_id}.jpg", size)
    index_of_id: dict[int | None, int] = {}

    def add(entry: _Object) -> int:
        if entry.object_id not in index_of_id:
            index_of_id[entry.object_id] = len(photo.objects)
            name = entry.name or next(iter(entry.names), "")
            box = corners(entry.x, entry.y, entry.w, entry.h)
            photo.objects.append(LabelledObject(sys.intern(name.lower()), box, id=entry.object_id))
        return index_of_id[entry.object_id]

    def node(entry: _Object | None, object_id: int | None) -> int | None:
        if entry is None and object_id is None:
            raise ValueError("a relationship lacks its subject or its object")
        return add(entry) if entry else index_of_id.get(object_id)

    for entry in record.objects:
        add(entry)
    for relationship in record.relationships:
        subject = node(relationship.subject, relationship.subject_id)
        object_ = node(relationship.object, relationship.object_id)
        if subject is not None and object_ is not None:
            photo.relations.append((subject, object_, sys.intern(relationship.predicate)))
    return photo


def _read_sizes(file: LabelFile) -> dict[int, tuple[int, int]]:
    """Each photo's (height, width), by its id."""
    path = file.companion(IMAGE_DATA)
    if path is None:
        return {}
    images = LabelFile(path).read_records(_ImageData, lambda _, image: image)
    return {image.image_id: (image.height, image.width) for image in images}


def _is_visual_genome(file: LabelFile) -> bool:
    return file.record_keys >= {"image_id", "relationships"}


VISUAL_GENOME = LabelFormat("Visual Genome", _is_visual_genome, read_visual_genome, (IMAGE_DATA,))
