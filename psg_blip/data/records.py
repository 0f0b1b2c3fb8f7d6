"""A dataset's images as detectron2's panoptic dicts, and their photos, masks and graphs."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.errors import PsgError

from .annotations import Image, no_collection, read_annotations
from .images import read_id_map
from .orientation import swaps_axes, upright_box, upright_pixels
from .photos import orientation_of, read_photo

Record = dict[str, Any]
GREY_STEP = 0x010101  # a grey pixel reads as a multiple of this


@dataclass
class Split:
    vocabulary: Vocabulary
    records: list[Record]  # only the images with relations
    listed: set[str]  # the ids that the file puts in this split, whether it holds them or not
    image_root: Path
    training_counts: list[int]  # of each predicate, in the file's training split
    held_out: tuple[int, ...] = ()  # the classes that training left out
    annotation_file: str = ""
    photos: list[tuple[str, str]] = field(default_factory=list)  # id and path, in all its splits
    notices: list[str] = field(default_factory=list)  # for the user, about its labels


@no_collection()
def load_split(
    annotation_file: str | Path, image_root: str | Path, split: str, first_images: int = 0
) -> Split:
    """The "train" or "test" part of an annotation file; over 0, only its first so many images."""
    file, root = read_annotations(annotation_file), Path(image_root)
    vocabulary = file.vocabulary
    records = [
        to_record(image, root, vocabulary) for image in file.used(split)[: first_images or None]
    ]
    if (annotated := file.annotated_flags()) is not None:
        for record in records:
            record["annotated"] = annotated
    if not records:
        raise PsgError(
            f"{annotation_file} has no {split} image with a relation; test_image_ids lists the test images"
        )
    return Split(
        vocabulary,
        records,
        listed=file.listed(split),
        image_root=root,
        training_counts=file.predicate_counts("train"),
        annotation_file=str(annotation_file),
        photos=file.photos(),
        notices=file.notices() if split == "train" else [],
    )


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
    record: Record = {
        "image_id": str(image.image_id),
        "file_name": _joined(root, image.file_name),
        "pan_seg_file_name": _joined(root, image.pan_seg_file_name),
        "height": image.height,
        "width": image.width,
        "segments_info": segments,
        "relations": [list(relation) for relation in image.relations],
    }
    if image.annotations:
        mode = BoxMode.XYXY_ABS
        record["annotations"] = [
            {
                "bbox": list(box.bbox),
                "bbox_mode": mode,
                "category_id": s["category_id"],
                "iscrowd": s["iscrowd"],
            }
            for box, s in zip(image.annotations, segments, strict=True)
        ]
    if image.masks_in == "stored" and os.path.isfile(record["file_name"]):  # noqa: PTH113
        _turn_upright(record, orientation_of(record["file_name"]))
    return record


def _joined(root: Path, name: str) -> str:
    """A file that was written on Windows has the other separator."""
    return os.path.join(root, name.replace("\\", "/"))  # noqa: PTH118 (Path is slow)


def _turn_upright(record: Record, orientation: int) -> None:
    """Turn the size and the boxes now. `record_id_map` turns the masks as it reads them."""
    record["mask_orientation"] = orientation
    if swaps_axes(orientation):
        record["height"], record["width"] = record["width"], record["height"]
    for annotation in record.get("annotations", ()):
        annotation["bbox"] = upright_box(
            annotation["bbox"], orientation, record["height"], record["width"]
        )


def without_classes(record: Record, classes: tuple[int, ...]) -> Record:
    """Their segments become void, and their relations go."""
    kept = [
        i
        for i, segment in enumerate(record["segments_info"])
        if segment["category_id"] not in classes
    ]
    return with_segments(record, kept)


def with_segments(record: Record, kept: list[int]) -> Record:
    """The record with only these segments, and the relations between them."""
    number = {old: new for new, old in enumerate(kept)}
    relations = [
        [number[s], number[o], p] for s, o, p in record["relations"] if s in number and o in number
    ]
    lists = {
        key: [record[key][i] for i in kept]
        for key in ("segments_info", "annotations")
        if record.get(key)
    }
    return record | lists | {"relations": relations}


def record_photo(record: Record) -> np.ndarray:
    return _of_stated_size(read_photo(record["file_name"]), record, "file_name")


def record_id_map(record: Record) -> IdMap:
    """The record's masks. A PNG that has none of its segments is refused."""
    path = record["pan_seg_file_name"]
    pixels = upright_pixels(read_id_map(path), record.get("mask_orientation", 1))
    ids = np.array([segment["id"] for segment in record["segments_info"]], np.int32)
    masks = IdMap(_of_stated_size(pixels, record, "pan_seg_file_name"), ids)
    # A few pixels nearly always show a segment, and spare the look at all of them.
    is_seen = not len(ids) or (pixels[::32, ::32, None] == ids).any()
    if not is_seen and not np.isin(ids, masks.painted_ids()).any():
        is_grey = not (pixels % GREY_STEP).any()
        cause = ". The PNG is grey, but an id is stored as R + 256 G + 65536 B" if is_grey else ""
        raise PsgError(
            f"{path} has none of the segment ids of image_id {record['image_id']!r}{cause}"
        )
    return masks


def true_graph(
    record: Record, vocabulary: Vocabulary, masks: IdMap | RunLengths | None = None
) -> SceneGraph:
    """A record's annotated graph, with the masks of its PNG unless others are given."""
    return SceneGraph(
        vocabulary,
        labels=np.array([segment["category_id"] for segment in record["segments_info"]]),
        masks=masks or record_id_map(record).run_lengths(),
        edges=record["relations"],
        crowd=np.array([segment["iscrowd"] for segment in record["segments_info"]]),
    )


def _of_stated_size(image: np.ndarray, record: Record, key: str) -> np.ndarray:
    if image.shape[:2] != (record["height"], record["width"]):
        is_turned = key == "file_name" and image.shape[1::-1] == (record["height"], record["width"])
        advice = '. If its masks ignore its EXIF tag, add "masks_in": "stored" to the annotations'
        raise PsgError(
            f"{record[key]} is {image.shape[1]}×{image.shape[0]}, "
            f"but the record of image_id {record['image_id']!r} says {record['width']}×{record['height']}"
            + advice
            * is_turned
        )
    return image
