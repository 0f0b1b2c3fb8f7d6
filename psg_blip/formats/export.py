"""`psg-blip export`: saved predictions in other tools' formats. docs/formats.md describes them."""

import io
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import tifffile
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from tqdm import tqdm

from psg_blip.data.annotations import AnnotationFile, Image, read_annotations
from psg_blip.data.coco import COCO
from psg_blip.data.images import write_id_map
from psg_blip.data.record_finder import RecordFinder
from psg_blip.formats.graphs.reader import Entry, read_graphs, require_best_first
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError, first_few
from psg_blip.utils.files import require_unused


@dataclass
class Dataset:
    """What an export takes from the annotations, if it is given any."""

    file: AnnotationFile | None
    only_with_relations: bool

    @cached_property
    def images(self) -> dict[str, Image]:
        return {str(image.image_id): image for image in self.file.data} if self.file else {}

    def test_images(self) -> list[Image]:
        """Those that the file lists and holds, in its order."""
        listed = self.file.listed("test") if self.file else set()
        images = (image for image_id, image in self.images.items() if image_id in listed)
        return [image for image in images if image.relations or not self.only_with_relations]


def export(
    predictions: Path,
    name: str,
    output: Path,
    annotations: Path | None,
    only_with_relations: bool = False,
) -> list[str]:
    """Write the output whole or not at all. Returns a sentence for each thing to know about it."""
    require_unused(output)
    if only_with_relations and name != "competition":
        raise PsgError("--only-with-relations goes with --format competition")
    dataset = Dataset(read_annotations(annotations) if annotations else None, only_with_relations)
    seen: set[str] = set()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        FORMATS[name](_entries(predictions, dataset, seen), Path(scratch, "export"), dataset)
        Path(scratch, "export").replace(output)

    notices = []
    test = dataset.test_images()
    missing = [image.image_id for image in test if str(image.image_id) not in seen]
    if missing:
        notices.append(
            f"{len(missing)} of {len(test)} test images have no prediction: {first_few(missing)}"
        )
    if name == "competition" and 0 < sum(not image.relations for image in test) < len(test):
        notices.append(
            "the test images that have no relation are written too. If your copy of OpenPSG "
            "drops them, add --only-with-relations"
        )
    return notices


def _entries(predictions: Path, dataset: Dataset, seen: set[str]) -> Iterator[Entry]:
    """Each graph under its image's id, which joins `seen`."""
    file = dataset.file
    find = RecordFinder(file.photos() if file else (), Path())
    entries = read_graphs(predictions, file.vocabulary if file else None)
    for entry in tqdm(entries, "exporting", disable=None):
        require_best_first(entry)
        for image_id in find(*entry[:3]) or [entry.image_id]:
            seen.add(image_id)
            yield entry._replace(image_id=image_id)
    if not seen:
        raise PsgError(f"{predictions} has no graph")


def _competition(entries: Iterator[Entry], folder: Path, dataset: Dataset) -> None:
    if dataset.file is None:
        raise PsgError(
            "the competition lists the test images in the dataset's order, so it needs --annotations"
        )
    listed = dataset.file.listed("test")
    images = dataset.test_images()
    numbers = {str(image.image_id): number for number, image in enumerate(images)}
    results = {}
    for place, image_id, _, graph in entries:
        if image_id not in listed:
            raise PsgError(f"{place}: image_id {image_id!r} is not among the test images")
        if image_id in numbers:
            results[image_id] = _competition_result(graph, folder, numbers[image_id])
    for image_id in numbers.keys() - results.keys():
        image = dataset.images[image_id]
        empty = SceneGraph.empty(dataset.file.vocabulary, (image.height, image.width))
        results[image_id] = _competition_result(empty, folder, numbers[image_id])
    folder.mkdir(exist_ok=True)
    (folder / "relation.json").write_text(json.dumps([results[image_id] for image_id in numbers]))


def _competition_result(graph: SceneGraph, folder: Path, number: int) -> dict[str, Any]:
    """Write one image's PNG, and return its entry. Both are made for OpenPSG's tools/grade.py.

    That script takes a pixel of no segment for the class of the pixel's value, so void has the
    value of its void class. It also gives its first segment of class 0 the id of void. So the
    first segment is an empty one of that class.
    """
    void = len(graph.vocabulary.classes)
    nodes = graph.masks.run_lengths().paint()
    write_id_map(folder / f"panseg/{number}.png", np.where(nodes > 0, void + 1 + nodes, void))
    labels = [0, *graph.labels.tolist()]
    return {
        "pan_seg_file_name": f"{number}.png",
        "segments_info": [
            {"id": segment_id, "category_id": label + 1}
            for segment_id, label in enumerate(labels, void + 1)
        ],
        # Its loader fails on no relation. One on the empty segment can match nothing.
        "relations": (graph.edges + 1).tolist() or [[0, 0, 1]],
    }


def _sgbench(entries: Iterator[Entry], path: Path, dataset: Dataset) -> None:
    own_ids = {image_id: image.image_id for image_id, image in dataset.images.items()}
    images = []
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for number, (_, image_id, _, merged) in enumerate(entries):
            graph = _without_equal_rows(merged.unmerged or merged)
            masks, tiff = graph.masks.run_lengths(), io.BytesIO()
            nodes = list(zip(graph.labels.tolist(), masks.boxes().tolist(), strict=True)) or [
                (0, [0, 0, 0, 0])
            ]
            layers = (
                masks.dense(i) if masks.rles else np.zeros(masks.size, bool)
                for i in range(len(nodes))
            )
            options: dict = {
                "shape": (len(nodes), *masks.size),
                "dtype": "u1",
                "photometric": "minisblack",
            }
            tifffile.imwrite(
                tiff, (layer.astype(np.uint8) for layer in layers), compression="zlib", **options
            )
            archive.writestr(f"{number}.tiff", tiff.getvalue())
            images.append(
                {
                    "id": own_ids.get(image_id, image_id),
                    "seg_filename": f"{number}.tiff",
                    "annotation": [{"category": label, "bbox": box} for label, box in nodes],
                    "triplets": graph.edges.tolist(),
                }
            )
        archive.writestr("triplets.json", json.dumps({"version": 1, "images": images}))


def _without_equal_rows(graph: SceneGraph) -> SceneGraph:
    """sgbench drops a repeated row, which lifts later ones into the top K. Each repeat gets a copy of its subject."""
    count, edges = len(graph.labels), graph.edges.copy()
    repeats = np.setdiff1d(np.arange(len(edges)), np.unique(edges, axis=0, return_index=True)[1])
    nodes = np.append(np.arange(count), edges[repeats, 0])
    edges[repeats, 0] = np.arange(count, len(nodes))
    return SceneGraph(graph.vocabulary, graph.labels[nodes], graph.masks[nodes], edges)


def _coco(entries: Iterator[Entry], folder: Path, dataset: Dataset) -> None:
    file = dataset.file
    vocabulary = replace(file.vocabulary, predicates=()) if file else COCO
    ids = list(range(1, len(vocabulary.classes) + 1))
    if vocabulary == COCO:
        ids = [category["id"] for category in COCO_CATEGORIES]
    ids = (file and file.source_category_ids) or ids

    name_of = dict(enumerate(vocabulary.classes))
    images: dict[int | str, dict] = {}
    annotations = []
    for place, own_id, file_name, graph in entries:
        if any(name_of.get(label) != graph.vocabulary.classes[label] for label in graph.labels):
            raise PsgError(
                f"{place}: the classes are not COCO's; give --annotations, to say which are things"
            )
        stem = Path(file_name or "").stem
        is_cocos = vocabulary == COCO and len(stem) == 12 and stem.isdecimal()
        image_id = _coco_image_id(dataset.images.get(own_id), int(stem) if is_cocos else None)
        image_id = own_id if image_id is None else image_id
        if image_id in images:
            if Path(images[image_id]["file_name"] or "").stem == stem:
                continue  # one photo under two of the dataset's ids
            raise PsgError(f"{place}: another photo had the id {image_id!r} in its COCO file too")
        png = f"{stem if is_cocos else len(images)}.png"
        write_id_map(folder / "panoptic" / png, graph.masks.run_lengths().paint())
        height, width = graph.masks.size
        images[image_id] = {
            "id": image_id,
            "file_name": file_name,
            "height": height,
            "width": width,
        }
        annotations.append(
            {"image_id": image_id, "file_name": png, "segments_info": _segments(graph, ids)}
        )
    categories = [
        {"id": number, "name": name, "isthing": int(label < len(vocabulary.things))}
        for label, (number, name) in enumerate(zip(ids, vocabulary.classes, strict=True))
    ]
    folder.mkdir(exist_ok=True)
    content = {
        "images": list(images.values()),
        "annotations": annotations,
        "categories": categories,
    }
    (folder / "panoptic.json").write_text(json.dumps(content))


def _coco_image_id(image: Image | None, from_name: int | None) -> int | str | None:
    """The id that the image has in the COCO file of its true masks, with that id's type."""
    if image is None:
        return from_name
    choices = (image.source_image_id, from_name, image.image_id)
    return next(choice for choice in choices if choice is not None)


def _segments(graph: SceneGraph, category_ids: list[int]) -> list[dict]:
    masks = graph.masks.run_lengths()
    rows = enumerate(
        zip(graph.labels.tolist(), masks.areas().tolist(), masks.boxes().tolist(), strict=True), 1
    )
    return [
        {
            "id": n,
            "category_id": category_ids[label],
            "area": area,
            "bbox": [x, y, x1 - x, y1 - y],
            "iscrowd": 0,
        }
        for n, (label, area, (x, y, x1, y1)) in rows
        if area
    ]


FORMATS = {"competition": _competition, "sgbench": _sgbench, "coco": _coco}
