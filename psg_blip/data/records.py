"""A dataset's images as detectron2's panoptic dicts, and their photos, masks and graphs.

A record has these keys:
    image_id: its key in the dataset, as text.
    file_name, pan_seg_file_name: the paths of its photo and its panoptic PNG. Where the dataset
        names none, the path is the image root and ends in "/".
    height, width: of the upright photo.
    segments_info: each segment's id, category_id, isthing, iscrowd and area.
    relations: [subject, object, predicate], where the first two index segments_info.
    annotations (optional): each segment's XYXY bbox, with bbox_mode, category_id and iscrowd.
    mask_orientation (optional): the EXIF orientation by which its PNG is turned as it is read.
    annotated (optional): what the annotators looked for; see `AnnotationFile.annotated_flags`.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
Triplet = tuple[int, int, int]  # the subject's class, the object's class and the predicate
GREY_STEP = 0x010101  # the id of a grey pixel is a multiple of this


@dataclass
class Split:
    """The training, validation or test images of a dataset.

    Attributes:
        vocabulary: the dataset's names.
        records: the images that have relations. No other is trained on or scored.
        listed: the ids that the file puts in this split, whether it has records for them or not.
        image_root: the folder that the file's paths start from.
        training_counts: how often each predicate occurs in the file's training split.
        held_out: the classes that training left out.
        annotation_file: the file's path.
        photos: the id and the photo's path of each record of the file, in the file's order.
        notices: what the user should know about the labels.
        training_triplets: the triplets that occur in the file's training split.
        without_relations: the ids of the file's records that have no relation.
    """

    vocabulary: Vocabulary
    records: list[Record]
    listed: set[str]
    image_root: Path
    training_counts: list[int]
    held_out: tuple[int, ...] = ()
    annotation_file: str = ""
    photos: list[tuple[str, str]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    training_triplets: frozenset[Triplet] = frozenset()
    without_relations: frozenset[str] = frozenset()

    def with_masks(self) -> "Split":
        """The split without the records that have only boxes. A notice says how many they are."""
        records = [record for record in self.records if has_masks(record)]
        if not records:
            raise PsgError(f"these records of {self.annotation_file} have only boxes, and no masks")
        left_out = len(self.records) - len(records)
        if not left_out:
            return self
        notice = f"{left_out} of {len(self.records)} records have no masks, and are left out"
        return replace(self, records=records, notices=[*self.notices, notice])


@no_collection()
def load_split(
    annotation_file: str | Path, image_root: str | Path, split: str, first_images: int = 0
) -> Split:
    """Read one split of a dataset. No photo or PNG is decoded.

    Args:
        annotation_file: a file in OpenPSG's format.
        image_root: the folder that its paths start from.
        split: "train" or "test".
        first_images: if over 0, only so many records are kept.
    """
    file = read_annotations(annotation_file)
    root = Path(image_root)
    vocabulary = file.vocabulary
    images = file.used(split)[: first_images or None]
    if not images:
        raise PsgError(
            f"{annotation_file} has no {split} image with a relation; "
            "test_image_ids lists the test images"
        )
    records = [to_record(image, root, vocabulary) for image in images]
    annotated = file.annotated_flags()
    if annotated is not None:
        for record in records:
            record["annotated"] = annotated
    training_graphs = (
        ([segment.category_id for segment in image.segments_info], image.relations)
        for image in file.used("train")
    )
    unrelated_ids = (str(image.image_id) for image in file.data if not image.relations)
    return Split(
        vocabulary,
        records,
        listed=file.listed(split),
        image_root=root,
        training_counts=file.predicate_counts("train"),
        annotation_file=str(annotation_file),
        photos=file.photos(),
        notices=file.notices() if split == "train" else [],
        training_triplets=_distinct_triplets(training_graphs),
        without_relations=frozenset(unrelated_ids),
    )


def triplets_in(records: Iterable[Record]) -> frozenset[Triplet]:
    """Each (subject's class, object's class, predicate) that occurs in these records."""
    return _distinct_triplets((record_labels(record), record["relations"]) for record in records)


def _distinct_triplets(graphs: Iterable[tuple[list[int], Any]]) -> frozenset[Triplet]:
    """From each graph's labels and relations."""
    return frozenset(
        (labels[subject], labels[object_], predicate)
        for labels, relations in graphs
        for subject, object_, predicate in relations
    )


def to_record(image: Image, root: Path, vocabulary: Vocabulary) -> Record:
    """Convert an image of an annotation file to a record, with its size and boxes upright.

    Args:
        image: the entry of the file's `data`.
        root: the folder that its paths start from.
        vocabulary: the file's names, which say what is a thing.
    """
    num_things = len(vocabulary.things)
    segments = [
        {
            "id": segment.id,
            "category_id": segment.category_id,
            "isthing": segment.category_id < num_things,
            "iscrowd": int(segment.iscrowd),
            "area": segment.area,
        }
        for segment in image.segments_info
    ]
    record: Record = {
        "image_id": str(image.image_id),
        "file_name": _join_path(root, image.file_name),
        "pan_seg_file_name": _join_path(root, image.pan_seg_file_name),
        "height": image.height,
        "width": image.width,
        "segments_info": segments,
        "relations": [list(relation) for relation in image.relations],
    }
    if image.annotations:
        box_mode = BoxMode.XYXY_ABS
        record["annotations"] = [
            {
                "bbox": list(box.bbox),
                "bbox_mode": box_mode,
                "category_id": segment["category_id"],
                "iscrowd": segment["iscrowd"],
            }
            for box, segment in zip(image.annotations, segments, strict=True)
        ]
    if image.masks_in == "stored" and os.path.isfile(record["file_name"]):  # noqa: PTH113
        _turn_upright(record, orientation_of(record["file_name"]))
    return record


def _join_path(root: Path, name: str) -> str:
    """A file that was written on Windows has the other separator."""
    return os.path.join(root, name.replace("\\", "/"))  # noqa: PTH118 (Path is slow)


def _turn_upright(record: Record, orientation: int) -> None:
    """Turn the size and the boxes now. `record_id_map` turns the masks as it reads them."""
    record["mask_orientation"] = orientation
    if swaps_axes(orientation):
        record.update(height=record["width"], width=record["height"])
    for annotation in record.get("annotations", ()):
        annotation["bbox"] = upright_box(
            annotation["bbox"], orientation, record["height"], record["width"]
        )


def has_photo(record: Record) -> bool:
    """Whether the record names a photo. The file itself may still be missing."""
    return not record["file_name"].endswith("/")


def has_masks(record: Record) -> bool:
    """Whether the record names a panoptic PNG. If not, it has only boxes."""
    return not record["pan_seg_file_name"].endswith("/")


def record_labels(record: Record) -> list[int]:
    """The class of each of the record's segments."""
    return [segment["category_id"] for segment in record["segments_info"]]


def without_classes(record: Record, classes: tuple[int, ...]) -> Record:
    """The record without these classes. Their segments become void, and lose their relations."""
    kept = [index for index, label in enumerate(record_labels(record)) if label not in classes]
    return with_segments(record, kept)


def with_segments(record: Record, kept: list[int]) -> Record:
    """The record with only the segments at these indices, and the relations between them."""
    new_index = {old: new for new, old in enumerate(kept)}
    result = dict(record)
    result["relations"] = [
        [new_index[subject], new_index[object_], predicate]
        for subject, object_, predicate in record["relations"]
        if subject in new_index and object_ in new_index
    ]
    for key in ("segments_info", "annotations"):
        if record.get(key):
            result[key] = [record[key][index] for index in kept]
    return result


def record_photo(record: Record) -> np.ndarray:
    """The record's photo, as (H, W, 3) uint8 RGB. One of another size is refused."""
    if not has_photo(record):
        raise PsgError(f"the record of image_id {record['image_id']!r} has no photo")
    photo = read_photo(record["file_name"])
    advice = ""
    if photo.shape[:2] == (record["width"], record["height"]):
        advice = '. If its masks ignore its EXIF tag, add "masks_in": "stored" to the annotations'
    _require_size(photo, record, record["file_name"], advice)
    return photo


def record_id_map(record: Record) -> IdMap:
    """The record's masks. A PNG of another size, or with none of its segments, is refused."""
    if not has_masks(record):
        raise PsgError(f"the record of image_id {record['image_id']!r} has boxes, but no masks")
    path = record["pan_seg_file_name"]
    pixels = upright_pixels(read_id_map(path), record.get("mask_orientation", 1))
    _require_size(pixels, record, path)
    ids = np.array([segment["id"] for segment in record["segments_info"]], np.int32)
    masks = IdMap(pixels, ids)
    if len(ids) and not _shows_a_segment(masks):
        is_grey = not (pixels % GREY_STEP).any()
        cause = ". The PNG is grey, but an id is stored as R + 256 G + 65536 B" if is_grey else ""
        raise PsgError(
            f"{path} has none of the segment ids of image_id {record['image_id']!r}{cause}"
        )
    return masks


def _shows_a_segment(masks: IdMap) -> bool:
    # A sparse grid nearly always meets a segment, and is much faster than all the pixels.
    grid = masks.pixels[::32, ::32, None]
    return bool((grid == masks.ids).any() or np.isin(masks.ids, masks.painted_ids()).any())


def _require_size(image: np.ndarray, record: Record, path: str, advice: str = "") -> None:
    height, width = image.shape[:2]
    if (height, width) != (record["height"], record["width"]):
        raise PsgError(
            f"{path} is {width}×{height}, but the record of image_id {record['image_id']!r} "
            f"says {record['width']}×{record['height']}{advice}"
        )


def true_graph(
    record: Record, vocabulary: Vocabulary, masks: IdMap | RunLengths | None = None
) -> SceneGraph:
    """A record's ground truth as a graph.

    Args:
        record: the record.
        vocabulary: its dataset's names.
        masks: a mask for each of its segments. By default they are read from its PNG.
    """
    return SceneGraph(
        vocabulary,
        labels=np.array(record_labels(record)),
        masks=masks or record_id_map(record).run_lengths(),
        edges=record["relations"],
        crowd=np.array([segment["iscrowd"] for segment in record["segments_info"]]),
    )
