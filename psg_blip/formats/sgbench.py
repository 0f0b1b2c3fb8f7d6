"""The results that the scorer sgbench reads (Lorenz et al. 2024).

With masks, they are a ZIP file: triplets.json, and a TIFF file an image with a layer for each
mask. The masks may overlap. With boxes alone, they are that JSON file by itself.
"""

import io
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from lzma import LZMAError
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
import numpy as np
import tifffile

from psg_blip.data.annotations import AnnotationFile, Coordinate
from psg_blip.data.records import Record, Split
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import RunLengths, row_major
from psg_blip.utils.errors import PsgError, errors_at

from .graphs.reader import Entry
from .graphs.schema import MAX_NODES
from .result_records import (
    Number,
    checked_graph,
    decode,
    decode_record,
    read_json,
    require_size,
    require_within_limit,
)

VERSION = 1
TRIPLET_FILE = "triplets.json"
FORMAT_NAME = "sgbench's format"

# RuntimeError is for an encrypted member, or one with an unknown compression.
ZIP_ERRORS = (BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, OSError, ValueError)
Box = Annotated[list[Coordinate], msgspec.Meta(min_length=4)]  # XYXY; a score may follow


class _Instance(msgspec.Struct):
    category: Number
    bbox: Box | None = None


class _Image(msgspec.Struct):
    """sgbench's parser reads `annotation`. Its README shows `categories` and `bboxes` instead."""

    id: str | int
    triplets: list[tuple[Number, Number, Number]]
    seg_filename: str | None = None
    annotation: Annotated[list[_Instance], msgspec.Meta(max_length=MAX_NODES)] = []
    categories: Annotated[list[Number], msgspec.Meta(max_length=MAX_NODES)] = []
    bboxes: list[Box] = []

    def labels(self) -> list[int]:
        return [instance.category for instance in self.annotation] or self.categories

    def boxes(self) -> list[Box]:
        return [instance.bbox for instance in self.annotation if instance.bbox] or self.bboxes


class _File(msgspec.Struct):
    version: int
    images: list[msgspec.Raw]


def read_sgbench_masks(path: Path, split: Split) -> Iterator[Entry]:
    """Read a ZIP file of results, one image at a time. Nothing is unpacked to the disk.

    Args:
        path: the ZIP file.
        split: the images to score. The results for its other listed images are skipped.

    Yields:
        For each image, an empty graph whose `unmerged` holds the masks and the triplets.
    """
    try:
        archive = ZipFile(path)
    except ZIP_ERRORS as error:
        raise PsgError(f"{path} is not a whole ZIP file: {error}") from None
    with archive:
        if TRIPLET_FILE not in archive.namelist():
            raise PsgError(
                f"{path} has no {TRIPLET_FILE} at its top, as sgbench's ZIP files have. If it "
                "holds results in another format, unpack it, and give its folder"
            )
        with errors_at(str(path)):
            content = _read_member(archive, TRIPLET_FILE)
        for place, image, record in _images(content, f"{path}, {TRIPLET_FILE}", split):
            with errors_at(place):
                graph = _graph(image, _read_masks(archive, image, record), split.vocabulary)
            yield _entry(place, record, graph)


def read_sgbench_boxes(path: Path, split: Split) -> Iterator[Entry]:
    """Read a JSON file of a box model's results, one image at a time.

    Args:
        path: the JSON file.
        split: the images to score. The results for its other listed images are skipped.

    Yields:
        For each image, an empty graph whose `unmerged` holds the `boxes` and the triplets. Its
        masks are the filled boxes.
    """
    for place, image, record in _images(read_json(path), str(path), split):
        with errors_at(place):
            boxes = _read_boxes(image)
            masks = _filled_boxes(boxes, (record["height"], record["width"]))
            graph = replace(_graph(image, masks, split.vocabulary), boxes=boxes)
        yield _entry(place, record, graph)


def _images(content: bytes, name: str, split: Split) -> Iterator[tuple[str, _Image, Record]]:
    """Each image that is to be scored, with its place in the file and its true record."""
    file = decode(content, _File, name, FORMAT_NAME)
    if file.version != VERSION:
        raise PsgError(f"{name}: format version {file.version}, but only {VERSION} is known")
    records = {record["image_id"]: record for record in split.records}
    seen_ids = set()
    for index, raw in enumerate(file.images):
        place = f"{name}, images[{index}]"
        image = decode_record(raw, _Image, place, FORMAT_NAME)
        image_id = str(image.id)
        if image_id not in split.listed:
            raise PsgError(f"{place}: id {image_id!r:.200} is not among the images to score")
        if image_id in seen_ids:
            raise PsgError(f"{place}: an earlier entry has id {image_id!r} too")
        seen_ids.add(image_id)
        if image_id in records:
            yield f"{place} (id {image_id!r})", image, records[image_id]


def _graph(image: _Image, masks: RunLengths, vocabulary: Vocabulary) -> SceneGraph:
    # sgbench drops a repeated triplet before it takes the top K.
    triplets = list(dict.fromkeys(image.triplets))
    return checked_graph(vocabulary, image.labels(), masks, triplets, first_label=0)


def _entry(place: str, record: Record, unmerged: SceneGraph) -> Entry:
    graph = SceneGraph.empty(unmerged.vocabulary, unmerged.masks.size)
    graph.unmerged = unmerged
    return Entry(place, record["image_id"], None, graph)


def _read_member(archive: ZipFile, name: str) -> bytes:
    try:
        member = archive.getinfo(name)
        require_within_limit(member.file_size, name)
        with archive.open(member) as file:
            return file.read(member.file_size)
    except KeyError:
        raise PsgError(f"the ZIP file has no {name}") from None
    except ZIP_ERRORS as error:
        raise PsgError(f"cannot unpack {name}: {error}") from None


def _read_masks(archive: ZipFile, image: _Image, record: Record) -> RunLengths:
    size = (record["height"], record["width"])
    count = len(image.labels())
    if count == 0:  # a TIFF file cannot have no layers
        return RunLengths([], size)
    if image.seg_filename is None:
        raise PsgError("it has no seg_filename")
    name = image.seg_filename
    content = _read_member(archive, name)
    try:
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            pages = [page.aspage() for page in tiff.pages[: MAX_NODES + 1]]
            _check_layers(pages, count, record, name)
            layers = (layer for page in pages for layer in page.asarray().reshape(-1, *size))
            return RunLengths.from_dense(layers, size)
    except PsgError:
        raise
    except Exception as error:  # a damaged TIFF file can raise almost anything
        raise PsgError(f"cannot read {name} as a TIFF file: {error}") from None


def _check_layers(pages: list[tifffile.TiffPage], count: int, record: Record, name: str) -> None:
    """Check the headers, so that nothing of an unexpected size is decoded.

    A page is one layer as a rule. But tifffile may store three or four as one page's colours.
    """
    for page in pages:
        require_size(page.shape[-2:], record, f"a layer of {name}")
        if sum(page.databytecounts) > 2 * page.nbytes + 2**20:
            raise PsgError(f"a layer of {name} holds more data than its size allows")
    layers = sum(math.prod(page.shape[:-2]) for page in pages)
    if layers != count:
        raise PsgError(f"{name} has {layers} layers for {count} classes")


def _read_boxes(image: _Image) -> np.ndarray:
    """(N, 4) XYXY."""
    if image.seg_filename:
        raise PsgError(f"its masks are in {image.seg_filename}, so give the ZIP file that holds it")
    boxes = np.array([box[:4] for box in image.boxes()]).reshape(-1, 4)
    if len(boxes) != len(image.labels()):
        raise PsgError(f"it has {len(boxes)} boxes for {len(image.labels())} classes")
    is_reversed = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if is_reversed.any():
        raise PsgError(f"the box {boxes[is_reversed][0].tolist()} is not left, top, right, bottom")
    return boxes


def _filled_boxes(boxes: np.ndarray, size: tuple[int, int]) -> RunLengths:
    height, width = size
    corners = np.rint(boxes).clip(0, [width, height, width, height]).astype(np.int64)
    boundaries = []
    for left, top, right, bottom in corners.tolist():
        if bottom == top or right == left:
            boundaries.append(np.zeros(0, np.int64))
        elif bottom - top == height:  # whole columns make one run
            boundaries.append(np.array([left, right]) * height)
        else:
            column_starts = np.arange(left, right)[:, None] * height
            boundaries.append((column_starts + [top, bottom]).ravel())
    return RunLengths.from_boundaries(boundaries, size)


def write_sgbench(entries: Iterable[Entry], path: Path, file: AnnotationFile | None) -> None:
    """Write graphs as a ZIP file for sgbench. Where a graph has `unmerged`, that is written.

    Args:
        entries: the graphs, under their images' ids.
        path: the ZIP file to write.
        file: the dataset, if it is known. sgbench tells the id 7 from "7", so ids get its types.
    """
    typed_ids = {str(image.image_id): image.image_id for image in file.data} if file else {}
    images = []
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for index, entry in enumerate(entries):
            graph = _with_distinct_triplets(entry.graph.unmerged or entry.graph)
            if not len(graph.labels):
                graph = _placeholder(graph)
            tiff_name = f"{index}.tiff"
            archive.writestr(tiff_name, _encode_layers(graph.masks.run_lengths()))
            images.append(
                {
                    "id": typed_ids.get(entry.image_id, entry.image_id),
                    "seg_filename": tiff_name,
                    "annotation": _instances(graph),
                    "triplets": graph.edges.tolist(),
                }
            )
        archive.writestr(TRIPLET_FILE, json.dumps({"version": VERSION, "images": images}))


def _with_distinct_triplets(graph: SceneGraph) -> SceneGraph:
    """Give each repeated triplet a copy of its subject.

    sgbench drops a repeated triplet, which would lift later ones into the top K.
    """
    count = len(graph.labels)
    edges = graph.edges.copy()
    _, first_rows = np.unique(edges, axis=0, return_index=True)
    repeated_rows = np.setdiff1d(np.arange(len(edges)), first_rows)
    nodes = np.append(np.arange(count), edges[repeated_rows, 0])
    edges[repeated_rows, 0] = np.arange(count, len(nodes))
    return SceneGraph(graph.vocabulary, graph.labels[nodes], graph.masks[nodes], edges)


def _placeholder(graph: SceneGraph) -> SceneGraph:
    """A graph with one empty mask, because a TIFF file needs a layer."""
    masks = RunLengths.from_boundaries([np.zeros(0, np.int64)], graph.masks.size)
    return SceneGraph(graph.vocabulary, np.zeros(1), masks, np.zeros(0))


def _instances(graph: SceneGraph) -> list[dict[str, Any]]:
    rows = zip(graph.labels.tolist(), graph.node_boxes().tolist(), strict=True)
    return [{"category": label, "bbox": box} for label, box in rows]


def _encode_layers(masks: RunLengths) -> bytes:
    count = len(masks.rles)
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        (row_major(masks.dense(index)) for index in range(count)),
        shape=(count, *masks.size),
        dtype="u1",
        photometric="minisblack",
        compression="zlib",
    )
    return buffer.getvalue()
