"""Reads Label Studio's JSON export: brush masks, polygons, rectangles and relations.

The export is a list of tasks. A task has a photo and its annotations, and an annotation has a
list of results. The results with one id make a region: its shape and its class may be in one
result or in two. A relation is a result of its own.
"""

import math
import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np

from psg_blip.data.annotations import Coordinate, Index, size_fault
from psg_blip.data.photos import PHOTO_SUFFIXES
from psg_blip.formats.coco_masks import array_mask, polygon_mask
from psg_blip.formats.label_file import LabelFile
from psg_blip.formats.labels import (
    Box,
    Category,
    LabelFormat,
    LabelledObject,
    LabelledPhoto,
    Labels,
    Relation,
)
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError, first_few

from .brush import decode_brush
from .config import LOCAL_FILES_URL

SHAPES = ("brush", "polygon", "rectangle")
UPLOAD_PREFIX = re.compile(r"^(?:.*/)?upload/\d+/[0-9a-f]{8}-")  # added to an uploaded file
BUCKET = re.compile(r"^[\w-]+://[^/]*")  # as in s3://bucket/photo.jpg
Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


class _Value(msgspec.Struct):
    """A result's shape and its classes. Lengths are in percent of the photo's width and height."""

    rle: list[Byte] | None = None
    points: list[tuple[Coordinate, Coordinate]] | None = None
    x: Coordinate | None = None
    y: Coordinate | None = None
    width: Coordinate | None = None
    height: Coordinate | None = None
    rotation: Coordinate = 0  # in degrees, clockwise about (x, y)
    labels: list[str] = []
    brushlabels: list[str] = []
    polygonlabels: list[str] = []
    rectanglelabels: list[str] = []

    def classes(self) -> list[str]:
        return self.labels + self.brushlabels + self.polygonlabels + self.rectanglelabels


class _Result(msgspec.Struct):
    type: str
    id: str | int | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    to_name: str = ""
    item_index: int | None = None  # which photo, in a task that has a list of them
    original_width: Index | None = None
    original_height: Index | None = None
    # These are a relation's.
    from_id: str | int | None = None
    to_id: str | int | None = None
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[str] | None = None

    @property
    def shape(self) -> str:
        """The word "brush" for the types "brush" and "brushlabels", and so on."""
        return self.type.lower().removesuffix("labels")


class _Annotation(msgspec.Struct):
    result: list[_Result] | None = None
    was_cancelled: bool = False  # the annotator pressed Skip
    ground_truth: bool = False
    updated_at: str | None = None


class _Meta(msgspec.Struct):
    """What `psg-blip export` adds to a task."""

    stuff_classes: list[str] = []
    photo_size: tuple[Index, Index] | None = None  # the editor may have shown a smaller copy


class _Task(msgspec.Struct):
    data: dict[str, Any]
    id: int | str | None = None
    annotations: list[_Annotation] = []
    drafts: list[msgspec.Raw] = []
    meta: _Meta | None = None


class _TaskReader:
    """Converts tasks one by one, and keeps what the user must be told about them."""

    def __init__(self) -> None:
        self.stuff: set[str] = set()
        self.tasks_of_notice: dict[str, list[int | str]] = defaultdict(list)

    def __call__(self, key: str, task: _Task) -> LabelledPhoto | None:
        task_id = key if task.id is None else task.id
        meta = task.meta or _Meta()
        self.stuff.update(meta.stuff_classes)
        notices: set[str] = set()
        photo = None
        annotation = _choose_annotation(task.annotations, notices)
        if annotation:
            photo = _read_annotation(annotation, task_id, _photo_name(task.data), notices)
            _enlarge(photo, meta.photo_size)
            if task.drafts:
                notices.add("these tasks have changes that are left out, as nobody pressed Update")
        for notice in sorted(notices):
            self.tasks_of_notice[notice].append(task_id)
        return photo

    def notices(self) -> list[str]:
        return [f"{notice}: {first_few(ids)}" for notice, ids in self.tasks_of_notice.items()]


def _choose_annotation(annotations: list[_Annotation], notices: set[str]) -> _Annotation | None:
    """A prediction is never a label. Only what a person has submitted is."""
    submitted = [annotation for annotation in annotations if not annotation.was_cancelled]
    if not submitted:
        notices.add("these tasks were skipped or never submitted, so they are left out")
        return None
    if len(submitted) > 1:
        notices.add(
            "these tasks have several annotations, so the ground truth or else the newest is taken"
        )
    return max(submitted[::-1], key=lambda item: (item.ground_truth, item.updated_at or ""))


def _photo_name(data: dict[str, Any]) -> str:
    """The photo's path, as far as the task shows it."""
    if isinstance(data.get("file_name"), str) and "image" in data:  # as `psg-blip export` writes
        return data["file_name"]
    urls = [data["image"]] if "image" in data else data.values()
    names = [_path_in_url(url) for url in urls if isinstance(url, str)]
    names = [name for name in names if PurePosixPath(name).suffix.lower() in PHOTO_SUFFIXES]
    if len(names) != 1:
        raise ValueError(f"its data must name one photo's file, but it names {len(names)}")
    return names[0]


def _path_in_url(url: str) -> str:
    """Only a web address has a query. Elsewhere "?", "#" and "+" may be part of a file's name."""
    if LOCAL_FILES_URL in url:
        return unquote(url.partition(LOCAL_FILES_URL)[2])
    is_web_address = url.startswith(("http://", "https://"))
    path = urlsplit(url).path if is_web_address else BUCKET.sub("", url)
    return UPLOAD_PREFIX.sub("", unquote(path), count=1).lstrip("/")


def _read_annotation(
    annotation: _Annotation, task_id: int | str, file_name: str, notices: set[str]
) -> LabelledPhoto:
    results = annotation.result or []
    size = _photo_size(results)
    regions = defaultdict(list)
    for position, result in enumerate(results):
        if result.original_width is not None or result.shape in SHAPES:
            regions[position if result.id is None else result.id].append(result)

    objects: list[LabelledObject] = []
    index_of_region = {}
    for region_id, parts in regions.items():
        try:
            labelled = _read_region(parts, size, notices)
        except ValueError as error:
            raise ValueError(f"region {region_id!r:.80}: {error}") from None
        if labelled:
            index_of_region[region_id] = len(objects)
            objects.append(labelled)

    relations = []
    for result in results:
        if result.type == "relation":
            relations += _read_relation(result, index_of_region, notices)
    return LabelledPhoto(task_id, file_name, size, objects, list(dict.fromkeys(relations)))


def _enlarge(photo: LabelledPhoto, size: tuple[int, int] | None) -> None:
    """Scale the labels from the copy that the editor showed to the original photo."""
    shown_size = photo.size
    if size is None or shown_size is None or size == shown_size:
        return
    if size_fault(*size) or size[0] < shown_size[0] or size[1] < shown_size[1]:
        raise ValueError(f"its meta.photo_size is {size}, but its regions have {shown_size}")
    y_scale = size[0] / shown_size[0]
    x_scale = size[1] / shown_size[1]
    for labelled in photo.objects:
        if labelled.mask:
            labelled.mask = RunLengths([labelled.mask], shown_size).enlarged(size).rles[0]
        if labelled.box:
            left, top, right, bottom = labelled.box
            labelled.box = (left * x_scale, top * y_scale, right * x_scale, bottom * y_scale)
    photo.size = size


def _photo_size(results: list[_Result]) -> tuple[int, int] | None:
    """The height and width that the browser showed. It is None if nothing was drawn."""
    shapes = [result for result in results if result.shape in SHAPES]
    if len({(result.to_name, result.item_index or 0) for result in shapes}) > 1:
        raise ValueError("its regions are on several photos, but a task must have one")
    sizes = {(result.original_height or 0, result.original_width or 0) for result in shapes}
    if not sizes:
        return None
    if len(sizes) > 1:
        raise ValueError("its regions differ in original_width or original_height")
    size = sizes.pop()
    if fault := size_fault(*size):
        raise ValueError(f"original_width and original_height: {fault}")
    return size


def _read_region(
    parts: list[_Result], size: tuple[int, int] | None, notices: set[str]
) -> LabelledObject | None:
    drawn = next((part for part in parts if part.shape in SHAPES), None)
    if drawn is None or size is None:
        notices.add(
            "regions other than brush masks, polygons and rectangles are left out of these tasks"
        )
        return None
    names = list(dict.fromkeys(name for part in parts for name in part.value.classes()))
    if not names:
        notices.add("regions with no class are left out of these tasks")
        return None
    if len(names) > 1:
        raise ValueError(f"it must have one class, but it has {first_few(names)}")

    value = drawn.value
    labelled = LabelledObject(names[0])
    if drawn.shape == "rectangle":
        labelled.box = _bounding_box(value, size)
    elif drawn.shape == "polygon" and value.points is not None:
        corners = np.reshape(value.points, (-1, 2)) * size[::-1] / 100
        labelled.mask = polygon_mask([corners.ravel().tolist()], size)
    elif drawn.shape == "brush" and value.rle is not None:
        labelled.mask = array_mask(decode_brush(value.rle, size))
    else:
        raise ValueError(f"the {drawn.shape} has no points and no rle")
    return labelled


def _bounding_box(value: _Value, size: tuple[int, int]) -> Box:
    """The XYXY box, in pixels, around a rectangle that may be turned."""
    if value.x is None or value.y is None or value.width is None or value.height is None:
        raise ValueError("the rectangle needs x, y, width and height")
    pixels_per_percent = np.array(size[::-1]) / 100
    origin = [value.x, value.y] * pixels_per_percent
    width, height = [value.width, value.height] * pixels_per_percent
    cos = math.cos(math.radians(value.rotation))
    sin = math.sin(math.radians(value.rotation))
    offsets = np.array([(0, 0), (width, 0), (width, height), (0, height)])
    corners = origin + offsets @ [(cos, sin), (-sin, cos)]
    left, top = corners.min(axis=0).tolist()
    right, bottom = corners.max(axis=0).tolist()
    return left, top, right, bottom


def _read_relation(
    result: _Result, index_of_region: dict[Any, int], notices: set[str]
) -> list[Relation]:
    """The arrow points from the subject to the object. One with two heads gives both."""
    if result.from_id not in index_of_region or result.to_id not in index_of_region:
        notices.add("relations to a region that is missing or left out are left out of these tasks")
        return []
    if not result.labels:
        notices.add("relations with no predicate are left out of these tasks")
        return []
    first = index_of_region[result.from_id]
    second = index_of_region[result.to_id]
    pairs = {
        "right": [(first, second)],
        "left": [(second, first)],
        "bi": [(first, second), (second, first)],
    }[result.direction]
    return [(*pair, predicate) for pair in pairs for predicate in result.labels]


def _recognises(file: LabelFile) -> bool:
    keys = file.record_keys
    is_task = "data" in keys and not keys.isdisjoint({"annotations", "predictions"})
    return is_task or _is_json_min(file)


def _is_json_min(file: LabelFile) -> bool:
    return file.record_keys >= {"annotation_id", "annotator"}


def _read(file: LabelFile) -> Labels:
    if _is_json_min(file):
        raise PsgError(
            f"{file.path} is Label Studio's JSON-MIN, which has no relations; export as JSON"
        )
    reader = _TaskReader()
    photos = [photo for photo in file.read_records(_Task, reader) if photo]
    if not photos:
        raise PsgError(
            f"{file.path} has no task that was submitted in Label Studio. Submit each task "
            "there, export the project as JSON, and import that file"
        )
    names = {labelled.name for photo in photos for labelled in photo.objects}
    stuff = sorted(names & reader.stuff)
    categories = [Category(index, name, isthing=False) for index, name in enumerate(stuff, 1)]
    return Labels(
        file.path,
        photos,
        categories,
        reader.notices(),
        masks_in="upright",  # browsers turn a photo as its EXIF tag says
        has_stuff_in_parts=True,  # the editor cannot join two regions
    )


LABEL_STUDIO = LabelFormat("Label Studio's JSON export", _recognises, _read)
