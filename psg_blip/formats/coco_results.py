"""Writes predicted segments as a COCO panoptic file, which panopticapi can score."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from psg_blip.data.annotations import AnnotationFile, Image
from psg_blip.data.coco import COCO
from psg_blip.data.images import write_id_map
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

from .graphs.reader import Entry

COCO_NAME_DIGITS = 12  # COCO names a photo by its id, as in 000000000139.jpg


def write_coco(entries: Iterable[Entry], folder: Path, file: AnnotationFile | None) -> None:
    """Write the graphs' nodes as panoptic.json, and a PNG an image in panoptic/.

    Images and classes get the ids that they have in the COCO file of the true masks.

    Args:
        entries: the graphs, under their images' ids.
        folder: where to write.
        file: the dataset. Without it, the classes must be COCO's.
    """
    vocabulary = replace(file.vocabulary, predicates=()) if file else COCO
    category_ids = _category_ids(vocabulary, file)
    dataset_images = {str(image.image_id): image for image in file.data} if file else {}

    images: dict[int | str, dict[str, Any]] = {}
    annotations = []
    for entry in entries:
        _require_classes(entry, vocabulary)
        stem = _stem(entry.file_name)
        is_coco_photo = vocabulary == COCO and len(stem) == COCO_NAME_DIGITS and stem.isdecimal()
        id_in_name = int(stem) if is_coco_photo else None
        image_id = _image_id(entry, dataset_images.get(entry.image_id), id_in_name)
        if image_id in images:
            if _stem(images[image_id]["file_name"]) == stem:
                continue  # one photo under two of the dataset's ids
            raise PsgError(
                f"{entry.place}: another photo had the id {image_id!r} in its COCO file too"
            )

        png_name = f"{stem if is_coco_photo else len(images)}.png"
        write_id_map(folder / "panoptic" / png_name, entry.graph.masks.run_lengths().paint())
        height, width = entry.graph.masks.size
        images[image_id] = {
            "id": image_id,
            "file_name": entry.file_name,
            "height": height,
            "width": width,
        }
        segments = _segments(entry.graph, category_ids)
        annotations.append({"image_id": image_id, "file_name": png_name, "segments_info": segments})

    categories = [
        {"id": category_ids[label], "name": name, "isthing": int(label < len(vocabulary.things))}
        for label, name in enumerate(vocabulary.classes)
    ]
    content = {
        "images": list(images.values()),
        "annotations": annotations,
        "categories": categories,
    }
    folder.mkdir(exist_ok=True)
    (folder / "panoptic.json").write_text(json.dumps(content))


def _stem(file_name: str | None) -> str:
    return Path(file_name or "").stem


def _category_ids(vocabulary: Vocabulary, file: AnnotationFile | None) -> list[int]:
    if file and file.source_category_ids:
        return file.source_category_ids
    if vocabulary == COCO:
        return [category["id"] for category in COCO_CATEGORIES]
    return list(range(1, len(vocabulary.classes) + 1))


def _require_classes(entry: Entry, vocabulary: Vocabulary) -> None:
    expected = vocabulary.classes
    names = entry.graph.vocabulary.classes
    for label in entry.graph.labels.tolist():
        if label >= len(expected) or names[label] != expected[label]:
            raise PsgError(
                f"{entry.place}: the classes are not COCO's; "
                "give --annotations, to say which are things"
            )


def _image_id(entry: Entry, image: Image | None, id_in_name: int | None) -> int | str:
    """The id that the image has in the COCO file of its true masks, with that id's type."""
    if image and image.source_image_id is not None:
        return image.source_image_id
    if id_in_name is not None:
        return id_in_name
    return image.image_id if image else entry.image_id


def _segments(graph: SceneGraph, category_ids: list[int]) -> list[dict[str, Any]]:
    masks = graph.masks.run_lengths()
    areas = masks.areas().tolist()
    segments = []
    for node, (left, top, right, bottom) in enumerate(masks.boxes().tolist()):
        if areas[node]:
            segments.append(
                {
                    "id": node + 1,
                    "category_id": category_ids[graph.labels[node]],
                    "area": areas[node],
                    "bbox": [left, top, right - left, bottom - top],
                    "iscrowd": 0,
                }
            )
    return segments
