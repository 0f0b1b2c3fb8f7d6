"""The PSG competition's results: a folder with relation.json, and a PNG an image in panseg/.

The file has no image ids. It lists the test images in the dataset's order. Its classes and its
predicates count from 1. OpenPSG's tools/grade.py defines the format.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from psg_blip.data.annotations import AnnotationFile, Image
from psg_blip.data.images import read_id_map, write_id_map
from psg_blip.data.photos import open_image
from psg_blip.data.records import Record, Split
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap
from psg_blip.utils.errors import PsgError, errors_at

from .graphs.reader import Entry
from .graphs.schema import MAX_NODES
from .result_records import Number, checked_graph, decode, decode_record, read_json, require_size

RELATION_FILE = "relation.json"
PNG_FOLDER = "panseg"
FORMAT_NAME = "the PSG competition's format"


class _Segment(msgspec.Struct):
    id: Number
    category_id: Number


class _Result(msgspec.Struct):
    pan_seg_file_name: str
    segments_info: Annotated[list[_Segment], msgspec.Meta(max_length=MAX_NODES)]
    relations: list[tuple[Number, Number, Number]]


def read_competition(path: Path, split: Split) -> Iterator[Entry]:
    """Read a model's results, one image at a time.

    Args:
        path: relation.json. The folder of PNGs lies beside it.
        split: the images to score. The results for its other listed images are skipped.

    Yields:
        Each image's graph. Its `unmerged` has the segments and relations as the file lists them.
    """
    raw_results = decode(read_json(path), list[msgspec.Raw], str(path), FORMAT_NAME)
    image_ids = _listed_ids(path, len(raw_results), split)
    records = {record["image_id"]: record for record in split.records}
    for index, (image_id, raw) in enumerate(zip(image_ids, raw_results, strict=True)):
        if image_id not in records:
            continue
        place = f"{path}, entry {index} (image_id {image_id!r})"
        result = decode_record(raw, _Result, place, FORMAT_NAME)
        with errors_at(place):
            graph = _read_graph(result, path.parent, records[image_id], split.vocabulary)
        yield Entry(place, image_id, None, graph)


def _listed_ids(path: Path, count: int, split: Split) -> list[str]:
    """The image of each entry. Some copies of OpenPSG leave out the images with no relation."""
    all_ids = [image_id for image_id, _ in split.photos if image_id in split.listed]
    related_ids = [image_id for image_id in all_ids if image_id not in split.without_relations]
    for image_ids in (all_ids, related_ids):
        if len(image_ids) == count:
            return image_ids
    raise PsgError(
        f"{path} has {count} entries, but the split has {len(all_ids)} images, of which "
        f"{len(related_ids)} have relations. The format has no image ids, so it must list one of "
        "those two sets, in the dataset's order"
    )


def _read_graph(
    result: _Result, folder: Path, record: Record, vocabulary: Vocabulary
) -> SceneGraph:
    name = Path(result.pan_seg_file_name)
    if name.is_absolute() or ".." in name.parts:
        raise PsgError(f"pan_seg_file_name {result.pan_seg_file_name!r} is not in {PNG_FOLDER}/")
    png = folder / PNG_FOLDER / name
    with open_image(png) as image:
        require_size((image.height, image.width), record, str(png))

    segment_ids = np.array([segment.id for segment in result.segments_info], np.int64)
    labels = [segment.category_id for segment in result.segments_info]
    masks = IdMap(read_id_map(png), segment_ids).run_lengths()
    listed = checked_graph(vocabulary, labels, masks, result.relations, first_label=1)
    return replace(_panoptic_graph(listed, segment_ids), unmerged=listed)


def _panoptic_graph(listed: SceneGraph, segment_ids: np.ndarray) -> SceneGraph:
    """Keep one node for each segment that the PNG shows.

    An id that is listed again is a copy of its mask. As in the grader, its last class holds.
    """
    last_node = {segment_id: node for node, segment_id in enumerate(segment_ids.tolist())}
    merged_into = np.array([last_node[segment_id] for segment_id in segment_ids.tolist()], np.int64)
    edges = listed.edges.copy()
    edges[:, :2] = merged_into[edges[:, :2]]
    is_last = merged_into == np.arange(len(segment_ids))
    is_shown = listed.masks.run_lengths().areas() > 0
    return replace(listed, edges=edges).select_nodes(is_last & is_shown)


def listed_images(file: AnnotationFile, only_with_relations: bool = False) -> list[Image]:
    """The test images that an annotation file both lists and holds, in its order."""
    if only_with_relations:
        return file.used("test")
    test_ids = file.listed("test")
    return [image for image in file.data if str(image.image_id) in test_ids]


def write_competition(
    entries: Iterable[Entry], folder: Path, file: AnnotationFile, only_with_relations: bool = False
) -> None:
    """Write graphs for the competition's grader. A test image with no graph gets an empty one.

    Args:
        entries: the graphs, under their images' ids, in any order.
        folder: where to write relation.json and panseg/.
        file: the dataset, which gives the order of the test images.
        only_with_relations: leave out the test images that have no true relation.
    """
    test_ids = file.listed("test")
    images = listed_images(file, only_with_relations)
    positions = {str(image.image_id): position for position, image in enumerate(images)}
    results: list[dict[str, Any] | None] = [None] * len(images)
    for entry in entries:
        if entry.image_id not in test_ids:
            raise PsgError(
                f"{entry.place}: image_id {entry.image_id!r} is not among the test images"
            )
        if entry.image_id in positions:
            position = positions[entry.image_id]
            results[position] = _write_result(entry.graph, folder, position)
    for position, image in enumerate(images):
        if results[position] is None:
            empty = SceneGraph.empty(file.vocabulary, (image.height, image.width))
            results[position] = _write_result(empty, folder, position)
    folder.mkdir(exist_ok=True)
    (folder / RELATION_FILE).write_text(json.dumps(results))


def _write_result(graph: SceneGraph, folder: Path, position: int) -> dict[str, Any]:
    """Write one image's PNG, and return its entry of relation.json.

    The grader takes a pixel of no segment for the class of the pixel's value, so void has the
    value of the grader's void class. The grader also gives its first segment of class 0 the id of
    void. So the first segment is an empty one of that class, and node i is segment i + 1.
    """
    void_id = len(graph.vocabulary.classes)
    first_id = void_id + 1
    painted = graph.masks.run_lengths().paint()
    png_name = f"{position}.png"
    write_id_map(folder / PNG_FOLDER / png_name, np.where(painted > 0, first_id + painted, void_id))

    labels = [0, *graph.labels.tolist()]
    segments = [
        {"id": segment_id, "category_id": label + 1}
        for segment_id, label in enumerate(labels, first_id)
    ]
    # The grader fails on an image with no relation. One on the empty segment matches nothing.
    relations = (graph.edges + 1).tolist() or [[0, 0, 1]]
    return {"pan_seg_file_name": png_name, "segments_info": segments, "relations": relations}
