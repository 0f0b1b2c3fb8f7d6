"""OpenPSG's annotation file: its schema, its reader, and the faults that its records may have."""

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

from .photos import MAX_PIXELS

MAX_FILE_BYTES = 2**32
MAX_SEGMENTS = 1000
MAX_RELATIONS = 10_000
OPENPSG_FORMAT = "OpenPSG's format"
OPENPSG_LAYOUT = (
    "OpenPSG goes in $DETECTRON2_DATASETS (default: datasets) as psg/psg.json, "
    "beside coco/ with train2017, val2017, panoptic_train2017 and panoptic_val2017"
)

Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Coordinate = Annotated[float, msgspec.Meta(gt=-1e9, lt=1e9)]
MasksIn = Literal["upright", "stored"]  # before or after the photo's EXIF tag has turned it


class Segment(msgspec.Struct, gc=False):
    """An entry of `segments_info`. `id` is the value of its pixels in the panoptic PNG."""

    id: Annotated[int, msgspec.Meta(ge=1, le=0xFFFFFF)]
    category_id: Index
    iscrowd: int | bool = 0
    area: int | float | None = None


class Box(msgspec.Struct, gc=False):
    """An entry of `annotations`: a segment's box, XYXY in pixels."""

    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class Image(msgspec.Struct, gc=False):
    """A record of the file.

    Attributes:
        image_id: the record's key. One photo may occur under two.
        file_name: the photo's path from the image root, or "" if the record has no photo.
        pan_seg_file_name: the panoptic PNG's path, or "" if the record has only boxes.
        height: of the masks, in pixels.
        width: of the masks, in pixels.
        segments_info: the nodes.
        relations: (subject, object, predicate), where the first two index `segments_info`.
        annotations: a box for each segment, or none at all.
        masks_in: the pixels that the masks, the boxes and the size refer to.
        masks_by: the model that made masks of this record from boxes, if any did.
        source_image_id: its id in the file that it was imported from.
    """

    image_id: str | int
    file_name: str
    pan_seg_file_name: str
    height: Index
    width: Index
    segments_info: Annotated[list[Segment], msgspec.Meta(max_length=MAX_SEGMENTS)]
    relations: Annotated[list[tuple[Index, Index, Index]], msgspec.Meta(max_length=MAX_RELATIONS)]
    annotations: list[Box] = []
    masks_in: MasksIn | None = None
    masks_by: str | None = None
    source_image_id: str | int | None = None


class Names(msgspec.Struct):
    """The file without its records, which is much faster to decode."""

    thing_classes: tuple[str, ...]
    stuff_classes: tuple[str, ...]
    predicate_classes: tuple[str, ...]
    test_image_ids: list[str | int]

    @property
    def vocabulary(self) -> Vocabulary:
        """The names of the classes and the predicates."""
        return Vocabulary(self.thing_classes, self.stuff_classes, self.predicate_classes)


class Scope(msgspec.Struct, forbid_unknown_fields=True):
    """The relations that a source's annotators looked for, by name. None means all names."""

    subjects: list[str] | None = None
    objects: list[str] | None = None
    predicates: list[str] | None = None

    def with_choices(self, vocabulary: Vocabulary) -> list[tuple[Sequence[str], Sequence[str]]]:
        """For subjects, objects and predicates: the names in scope, and the vocabulary's names."""
        pairs = [
            (self.subjects, vocabulary.classes),
            (self.objects, vocabulary.classes),
            (self.predicates, vocabulary.predicates),
        ]
        return [(choices if names is None else names, choices) for names, choices in pairs]


class AnnotationFile(Names):
    """The whole file. A `split` is "train" or "test".

    Attributes:
        data: the records.
        annotated_relations: what the annotators looked for. None means every relation.
        masks_in: the default of the records' `masks_in`.
        source_category_ids: each class's id in the file that it was imported from.
    """

    data: list[Image]
    annotated_relations: list[Scope] | None = None
    masks_in: MasksIn | None = None
    source_category_ids: list[int] | None = None

    def __post_init__(self) -> None:
        if self.masks_in:
            for image in self.data:
                image.masks_in = image.masks_in or self.masks_in

    def photos(self) -> list[tuple[str, str]]:
        """Each record's id, with its photo's path."""
        return [(str(image.image_id), image.file_name) for image in self.data]

    def listed(self, split: str) -> set[str]:
        """The ids in a split. The test split may list ids that have no record."""
        test_ids = set(map(str, self.test_image_ids))
        if split == "test":
            return test_ids
        return {str(image.image_id) for image in self.data} - test_ids

    def used(self, split: str) -> list[Image]:
        """A split's records that have a relation. No other is trained on or scored."""
        ids = self.listed(split)
        return [image for image in self.data if image.relations and str(image.image_id) in ids]

    def predicate_counts(self, split: str) -> list[int]:
        """How many relations of a split have each predicate."""
        counts = Counter(relation[2] for image in self.used(split) for relation in image.relations)
        return [counts[predicate] for predicate in range(len(self.predicate_classes))]

    def annotated_flags(self) -> list[list[np.ndarray]] | None:
        """Each of `annotated_relations` as three bool arrays.

        They mark its subjects (classes,), its objects (classes,) and its predicates (predicates,).
        """
        if self.annotated_relations is None:
            return None
        flags = []
        for scope in self.annotated_relations:
            pairs = scope.with_choices(self.vocabulary)
            flags.append([np.isin(choices, names) for names, choices in pairs])
        return flags

    def notices(self) -> list[str]:
        """What a user should know before training on this file."""
        notices = []
        if repeated_stuff := self._repeated_stuff():
            notices.append(
                "these stuff classes repeat within images, and a model merges each into one "
                f"segment. Make them things if they can be counted: {first_few(repeated_stuff)}"
            )
        mask_models = Counter(image.masks_by for image in self.data if image.masks_by)
        for model, count in mask_models.items():
            notices.append(f"{count} records have masks that a model made from boxes: {model}")
        return notices

    def _repeated_stuff(self) -> list[str]:
        """The stuff classes that some image has twice."""
        num_things = len(self.thing_classes)
        repeated: set[int] = set()
        for image in self.data:
            seen = set()
            for segment in image.segments_info:
                if segment.category_id < num_things or segment.iscrowd:
                    continue
                if segment.category_id in seen:
                    repeated.add(segment.category_id)
                seen.add(segment.category_id)
        labelled = enumerate(self.stuff_classes, num_things)
        return [name for label, name in labelled if label in repeated]


def read_annotations(path: str | Path) -> AnnotationFile:
    """Read an annotation file, and refuse it at its first fault."""
    file = decode_json(path, AnnotationFile)
    if fault := next(faults(file), None):
        raise PsgError(f"{path}, {fault}")
    return file


def place_of(index: int, image: Image) -> str:
    """Names a record in a message."""
    return f"data[{index}] (image_id {image.image_id!r})"


def faults(file: AnnotationFile) -> Iterator[str]:
    """Each inconsistency in the file, with its place. No photo or PNG is read."""
    vocabulary = file.vocabulary
    num_classes = len(vocabulary.classes)
    for name, count in Counter(file.predicate_classes).items():
        if count > 1:
            yield f"predicate_classes: {name!r} is there twice"
    if file.source_category_ids and len(file.source_category_ids) != num_classes:
        yield f"source_category_ids must have an id for each of the {num_classes} classes"
    for index, scope in enumerate(file.annotated_relations or ()):
        for names, choices in scope.with_choices(vocabulary):
            for name in sorted(set(names) - set(choices)):
                yield f"annotated_relations[{index}]: {name!r} is not in the file's vocabulary"

    seen_ids = set()
    for index, image in enumerate(file.data):
        if str(image.image_id) in seen_ids:
            yield f"{place_of(index, image)}: an earlier record has the same image_id"
        seen_ids.add(str(image.image_id))
        for fault in record_faults(image, num_classes, len(file.predicate_classes)):
            yield f"{place_of(index, image)}: {fault}"


def size_fault(height: int, width: int) -> str:
    """Why no image may have this size, or "" if it may."""
    if height > 0 and 0 < height * width <= MAX_PIXELS:
        return ""
    return f"{width}×{height} is not from 1 pixel to {MAX_PIXELS // 10**6} megapixels"


def record_faults(image: Image, num_classes: int, num_predicates: int) -> Iterator[str]:
    """Each inconsistency within one record."""
    num_segments = len(image.segments_info)
    if fault := size_fault(image.height, image.width):
        yield fault
    if image.annotations and len(image.annotations) != num_segments:
        yield (
            f"{len(image.annotations)} annotations for {num_segments} segments; "
            "the lists must be parallel"
        )
    if len({segment.id for segment in image.segments_info}) != num_segments:
        yield "two segments have the same id"
    for segment in image.segments_info:
        if segment.category_id >= num_classes:
            yield (
                f"category_id {segment.category_id}, "
                f"but there are {num_classes} classes, counted from 0"
            )
    for relation in image.relations:
        subject, object_, predicate = relation
        if subject >= num_segments or object_ >= num_segments:
            yield (
                f"relation {list(relation)} names segment {max(subject, object_)}, "
                f"but there are {num_segments}, counted from 0"
            )
        if predicate >= num_predicates:
            yield (
                f"relation {list(relation)} names predicate {predicate}, "
                f"but there are {num_predicates}, counted from 0"
            )


@contextmanager
def no_collection() -> Iterator[None]:
    """Pause the garbage collector.

    Records hold no cycles, and searching a million new ones would take longer than making them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@no_collection()
def decode_json[T](path: str | Path, schema: type[T], kind: str = OPENPSG_FORMAT) -> T:
    """Read a JSON file. An error names the file, the record and the cause.

    Args:
        path: the file.
        schema: the type to decode it as.
        kind: the format's name, for messages.
    """
    return decode_bytes(read_json_bytes(Path(path)), schema, str(path), kind)


def read_json_bytes(path: Path) -> bytes:
    """A file's bytes, without a byte order mark, if it is within the limit of size."""
    if not path.is_file():
        advice = f". {OPENPSG_LAYOUT}" if path.name == "psg.json" else ""
        raise PsgError(f"no annotation file at {path.absolute()}{advice}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise PsgError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
    try:
        return path.read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise PsgError(f"cannot read {path}: {error.strerror}") from None


def decode_bytes(content: bytes, schema: Any, name: str, kind: str = OPENPSG_FORMAT) -> Any:
    """As `decode_json`, for the `content` of the file that messages call `name`."""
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
    """msgspec's message with the record's id, or else what the file seems to be instead."""
    message = re.sub(r"Expected `array` of length <= (\d+)", r"over the limit of \1 items", message)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        tree: Any = msgspec.json.decode(content)
        if kind == OPENPSG_FORMAT and "data" not in tree and "images" in tree:
            return " is in COCO's format; `psg-blip import` makes a dataset of it"
        if "annotations" in tree and "segments_info" not in tree["annotations"][0]:
            return " holds COCO instances, and not panoptic annotations, which have a PNG each"
        if match := re.search(r"\$\.(data|annotations|images)\[(\d+)\]", message):
            section, index = match.groups()
            record = tree[section][int(index)]
            image_id = record["id" if section == "images" else "image_id"]
            return f", {section}[{index}] (image_id {image_id!r:.80}): {message}"
    return f" is not in {kind}: {message}"
