"""OpenPSG's annotation file, read and checked."""

import gc
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError, first_few

from .photos import MOST_PIXELS

MOST_BYTES, MOST_SEGMENTS, MOST_RELATIONS = 2**32, 1000, 10_000
LAYOUT = (
    ". OpenPSG goes in $DETECTRON2_DATASETS (default: datasets) as psg/psg.json, "
    "beside coco/ with train2017, val2017, panoptic_train2017 and panoptic_val2017"
)
Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Coordinate = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]
Pixels = Literal["upright", "stored"]


class Segment(msgspec.Struct, gc=False):
    id: Annotated[int, msgspec.Meta(ge=1, le=0xFFFFFF)]
    category_id: Index
    iscrowd: int | bool = 0
    area: int | float | None = None


class Box(msgspec.Struct, gc=False):
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class Image(msgspec.Struct, gc=False):
    image_id: str | int
    file_name: str
    pan_seg_file_name: str
    height: Index
    width: Index
    segments_info: Annotated[list[Segment], msgspec.Meta(max_length=MOST_SEGMENTS)]
    relations: Annotated[list[tuple[Index, Index, Index]], msgspec.Meta(max_length=MOST_RELATIONS)]
    annotations: list[Box] = []
    masks_in: Pixels | None = None  # what the masks, the boxes and the size refer to
    source_image_id: str | int | None = None  # in the file that it was imported from


class Names(msgspec.Struct):
    thing_classes: tuple[str, ...]
    stuff_classes: tuple[str, ...]
    predicate_classes: tuple[str, ...]
    test_image_ids: list[str | int]

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.thing_classes, self.stuff_classes, self.predicate_classes)


class Scope(msgspec.Struct, forbid_unknown_fields=True):
    """Relations that a source looked for, by name. A list that is left out means all."""

    subjects: list[str] | None = None
    objects: list[str] | None = None
    predicates: list[str] | None = None

    def with_choices(self, vocabulary: Vocabulary) -> list[tuple[Sequence[str], Sequence[str]]]:
        """Each of the three lists, with the names that it may hold."""
        lists = self.subjects, self.objects, self.predicates
        choices = vocabulary.classes, vocabulary.classes, vocabulary.predicates
        return [
            (allowed if names is None else names, allowed)
            for names, allowed in zip(lists, choices, strict=True)
        ]


class AnnotationFile(Names):
    data: list[Image]
    annotated_relations: list[Scope] | None = None
    masks_in: Pixels | None = None  # for the records that do not say
    source_category_ids: list[int] | None = None  # in the file that it was imported from

    def __post_init__(self) -> None:
        for image in self.data if self.masks_in else ():
            image.masks_in = image.masks_in or self.masks_in

    def photos(self) -> list[tuple[str, str]]:
        """Each image's id, with its photo's name."""
        return [(str(image.image_id), image.file_name) for image in self.data]

    def notices(self) -> list[str]:
        """What a user should know before training on this file."""
        things = len(self.thing_classes)
        repeating: set[int] = set()
        for image in self.data:
            labels = [s.category_id for s in image.segments_info if not s.iscrowd]
            stuff = [label for label in labels if label >= things]
            if len(set(stuff)) < len(stuff):
                repeating.update(label for label in stuff if stuff.count(label) > 1)
        names = [
            name for label, name in enumerate(self.stuff_classes, things) if label in repeating
        ]
        advice = (
            "these stuff classes repeat within images, and a model merges each into one segment. "
            f"Make them things if they can be counted: {first_few(names)}"
        )
        return [advice] if names else []

    def annotated_flags(self) -> list[list[np.ndarray]] | None:
        """For each of `annotated_relations`, a bool for each subject, object and predicate."""
        if self.annotated_relations is None:
            return None
        return [
            [np.isin(choices, names) for names, choices in scope.with_choices(self.vocabulary)]
            for scope in self.annotated_relations
        ]

    def listed(self, split: str) -> set[str]:
        test = set(map(str, self.test_image_ids))
        return test if split == "test" else {str(image.image_id) for image in self.data} - test

    def used(self, split: str) -> list[Image]:
        """Only the images with relations: no other is trained on or scored."""
        test, wanted = self.listed("test"), split == "test"
        return [
            image
            for image in self.data
            if image.relations and (str(image.image_id) in test) == wanted
        ]

    def predicate_counts(self, split: str) -> list[int]:
        counts = Counter(relation[2] for image in self.used(split) for relation in image.relations)
        return [counts[predicate] for predicate in range(len(self.predicate_classes))]


@contextmanager
def no_collection() -> Iterator[None]:
    """Records hold no cycles, and searching a million new ones for some would take longer than making them."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@no_collection()
def decode_json[T](path: str | Path, schema: type[T], kind: str = "OpenPSG's format") -> T:
    if not Path(path).is_file():
        raise PsgError(
            f"no annotation file at {Path(path).absolute()}"
            + LAYOUT * (Path(path).name == "psg.json")
        )
    if Path(path).stat().st_size > MOST_BYTES:
        raise PsgError(f"{path} is larger than the limit of {MOST_BYTES >> 30} GiB")
    try:
        content = Path(path).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None
    return decode_bytes(content, schema, str(path), kind)


def decode_bytes[T](
    content: bytes, schema: type[T], name: str, kind: str = "OpenPSG's format"
) -> T:
    """Decode JSON. An error gives the file's `name`, the record and the cause."""
    try:
        # Some tools write a whole number as 480.0, or as "480".
        return msgspec.json.decode(content, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise PsgError(f"{name}{_explained(str(error), content, kind)}") from None
    except (UnicodeError, RecursionError, msgspec.DecodeError) as error:
        if b"\0" in content[:4] or isinstance(error, UnicodeError):
            raise PsgError(f"{name} is not UTF-8 text; save it as UTF-8") from None
        raise PsgError(f"{name} is not whole, valid JSON: {error}") from None


def _explained(message: str, content: bytes, kind: str) -> str:
    """msgspec's message, with the image's id, or with what the file seems to be instead."""
    message = re.sub(r"Expected `array` of length <= (\d+)", r"over the limit of \1 items", message)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        whole: Any = msgspec.json.decode(content)
        if "annotations" in whole and "segments_info" not in whole["annotations"][0]:
            return " holds COCO instances, and not panoptic annotations, which have a PNG each"
        if "data" not in whole and "images" in whole and kind.startswith("OpenPSG"):
            return " is in COCO's format; `psg-blip import` makes a dataset of it"
        if match := re.search(r"\$\.(data|annotations|images)\[(\d+)\]", message):
            record = whole[match[1]][int(match[2])]
            image_id = record["id" if match[1] == "images" else "image_id"]
            return f", {match[1]}[{match[2]}] (image_id {image_id!r:.80}): {message}"
    return f" is not in {kind}: {message}"


def read_annotations(path: str | Path) -> AnnotationFile:
    file = decode_json(path, AnnotationFile)
    if fault := next(faults(file), None):
        raise PsgError(f"{path}, {fault}")
    return file


def place_of(index: int, image: Image) -> str:
    return f"data[{index}] (image_id {image.image_id!r})"


def faults(file: AnnotationFile) -> Iterator[str]:
    """What is inconsistent in the records, each with its place."""
    classes, predicates, seen = len(file.vocabulary.classes), len(file.predicate_classes), set()
    for name in (name for name, count in Counter(file.predicate_classes).items() if count > 1):
        yield f"predicate_classes: {name!r} is there twice"
    if file.source_category_ids and len(file.source_category_ids) != classes:
        yield f"source_category_ids must have an id for each of the {classes} classes"
    for index, scope in enumerate(file.annotated_relations or ()):
        for names, choices in scope.with_choices(file.vocabulary):
            for name in sorted(set(names) - set(choices)):
                yield f"annotated_relations[{index}]: {name!r} is not in the file's vocabulary"
    for index, image in enumerate(file.data):
        place, nodes = place_of(index, image), len(image.segments_info)
        if not 0 < image.height * image.width <= MOST_PIXELS:
            yield f"{place}: {image.width}×{image.height} is not from 1 pixel to {MOST_PIXELS // 10**6} megapixels"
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
