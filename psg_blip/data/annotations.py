"""OpenPSG's annotation file, checked and turned into detectron2's panoptic dicts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from detectron2.structures import BoxMode

from ..errors import PsgError
from ..masks import IdMap
from ..structures import SceneGraph, Vocabulary
from .images import read_id_map, read_photo

Record = dict[str, Any]
Index = Annotated[int, msgspec.Meta(ge=0)]


class Segment(msgspec.Struct, gc=False):
    id: Annotated[int, msgspec.Meta(ge=1, le=0xFFFFFF)]
    category_id: Index
    iscrowd: int | bool = 0
    area: int | float | None = None


class Box(msgspec.Struct, gc=False):
    bbox: tuple[float, float, float, float]


class Image(msgspec.Struct, gc=False):
    image_id: str | int
    file_name: str
    pan_seg_file_name: str
    height: Index
    width: Index
    segments_info: list[Segment]
    relations: list[tuple[Index, Index, Index]]
    annotations: list[Box] = []


class Names(msgspec.Struct):
    thing_classes: tuple[str, ...]
    stuff_classes: tuple[str, ...]
    predicate_classes: tuple[str, ...]
    test_image_ids: list[str | int]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.thing_classes, self.stuff_classes, self.predicate_classes)


class AnnotationFile(Names):
    data: list[Image]


@dataclass
class Split:
    vocabulary: Vocabulary
    records: list[Record]  # only the images with relations: no other is trained on or scored
    listed: set[str]  # the ids that the file puts in this split, whether it holds them or not
    image_root: Path


def decode_file[T: Names](path: str | Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=schema)
    except FileNotFoundError:
        raise PsgError(
            f"no annotation file at {Path(path).absolute()}. OpenPSG goes in $DETECTRON2_DATASETS (default: datasets) "
            "as psg/psg.json, beside coco/ with train2017, val2017, panoptic_train2017 and panoptic_val2017"
        ) from None
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise PsgError(f"{path} is not a UTF-8 annotation file in OpenPSG's format: {error}") from None


def faults(file: AnnotationFile) -> Iterator[str]:
    """What is inconsistent in the records, each with its place."""
    classes, predicates, seen = len(file.vocabulary.classes), len(file.predicate_classes), set()
    for index, image in enumerate(file.data):
        place, nodes = f"data[{index}] (image_id {image.image_id!r})", len(image.segments_info)
        if str(image.image_id) in seen:
            yield f"{place}: an earlier record has the same image_id"
        seen.add(str(image.image_id))
        if image.annotations and len(image.annotations) != nodes:
            yield f"{place}: {len(image.annotations)} annotations for {nodes} segments; the lists must be parallel"
        if len({segment.id for segment in image.segments_info}) != nodes:
            yield f"{place}: two segments have the same id"
        for segment in image.segments_info:
            if segment.category_id >= classes:
                yield f"{place}: category_id {segment.category_id}, but there are {classes} classes, counted from 0"
        for s, o, p in image.relations:
            if s >= nodes or o >= nodes:
                yield f"{place}: relation {[s, o, p]} names segment {max(s, o)}, but there are {nodes}, counted from 0"
            if p >= predicates:
                yield f"{place}: relation {[s, o, p]} names predicate {p}, but there are {predicates}, counted from 0"


@contextmanager
def _no_collection() -> Iterator[None]:
    """Records hold no cycles, and searching a million new ones for some would take longer than making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_no_collection()
def load_split(annotation_file: str | Path, image_root: str | Path, split: str) -> Split:
    """The "train" or "test" part of an annotation file."""
    file = decode_file(annotation_file, AnnotationFile)
    if fault := next(faults(file), None):
        raise PsgError(f"{annotation_file}, {fault}")
    listed = {str(image_id) for image_id in file.test_image_ids}
    if split == "train":
        listed = {str(image.image_id) for image in file.data} - listed
    images = [image for image in file.data if image.relations and str(image.image_id) in listed]
    if not images:
        raise PsgError(f"{annotation_file} has no {split} image with a relation; test_image_ids lists the test images")
    root, vocabulary = Path(image_root), file.vocabulary
    return Split(vocabulary, [to_record(image, root, vocabulary) for image in images], listed, root)


def to_record(image: Image, root: Path, vocabulary: Vocabulary) -> Record:
    things = len(vocabulary.things)
    segments = [
        {
            "id": segment.id,
            "category_id": segment.category_id,
            "isthing": segment.category_id < things,
            "iscrowd": int(segment.iscrowd),
            "area": segment.area,
        }
        for segment in image.segments_info
    ]
    record = {
        "image_id": str(image.image_id),
        "file_name": str(root / image.file_name),
        "pan_seg_file_name": str(root / image.pan_seg_file_name),
        "height": image.height,
        "width": image.width,
        "segments_info": segments,
        "relations": [list(relation) for relation in image.relations],
    }
    if image.annotations:
        mode = BoxMode.XYXY_ABS
        record["annotations"] = [
            {"bbox": list(box.bbox), "bbox_mode": mode, "category_id": s["category_id"], "iscrowd": s["iscrowd"]}
            for box, s in zip(image.annotations, segments, strict=True)
        ]
    return record


def record_photo(record: Record) -> np.ndarray:
    return _of_stated_size(read_photo(record["file_name"]), record, "file_name")


def record_id_map(record: Record) -> IdMap:
    pixels = _of_stated_size(read_id_map(record["pan_seg_file_name"]), record, "pan_seg_file_name")
    return IdMap(pixels, np.array([segment["id"] for segment in record["segments_info"]], np.int32))


def true_graph(record: Record, vocabulary: Vocabulary, masks: IdMap | None = None) -> SceneGraph:
    """A record's annotated graph, with the masks of its PNG unless others are given."""
    return SceneGraph(
        vocabulary,
        labels=np.array([segment["category_id"] for segment in record["segments_info"]]),
        masks=masks or record_id_map(record),
        edges=record["relations"],
        crowd=np.array([segment["iscrowd"] for segment in record["segments_info"]]),
    )


def _of_stated_size(image: np.ndarray, record: Record, key: str) -> np.ndarray:
    if image.shape[:2] != (record["height"], record["width"]):
        raise PsgError(
            f"{record[key]} is {image.shape[1]}×{image.shape[0]}, "
            f"but the record of image_id {record['image_id']!r} says {record['width']}×{record['height']}"
        )
    return image
