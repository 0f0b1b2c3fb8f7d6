"""The checks that the readers of other models' results share."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from psg_blip.data.annotations import decode_bytes
from psg_blip.data.records import Record
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import RunLengths
from psg_blip.utils.errors import PsgError

from .graphs.schema import MAX_LINE_BYTES

MAX_FILE_BYTES = 2**30
Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


def require_within_limit(num_bytes: int, name: str) -> None:
    """Refuse a JSON file or a TIFF file that is too large to hold in memory."""
    if num_bytes > MAX_FILE_BYTES:
        raise PsgError(f"{name} is over the limit of {MAX_FILE_BYTES >> 30} GiB")


def read_json(path: Path) -> bytes:
    """The bytes of a JSON file of results."""
    require_within_limit(path.stat().st_size, str(path))
    return path.read_bytes()


def decode[T](content: bytes, schema: type[T], place: str, format_name: str) -> T:
    """Decode JSON, with or without a byte order mark. An error names the place and the format."""
    return decode_bytes(content.removeprefix(BOM_UTF8), schema, place, format_name)


def decode_record[T](raw: msgspec.Raw, schema: type[T], place: str, format_name: str) -> T:
    """Decode one image's part of a file. The other images stay as text, which takes less memory."""
    if len(raw) > MAX_LINE_BYTES:
        raise PsgError(f"{place} is over the limit of {MAX_LINE_BYTES >> 20} MiB")
    return decode(bytes(raw), schema, place, format_name)


def require_size(size: tuple[int, ...], record: Record, name: str) -> None:
    """Refuse masks whose height and width are not those of their image."""
    height, width = size
    if (height, width) != (record["height"], record["width"]):
        raise PsgError(
            f"{name} is {width}×{height}, but the image is {record['width']}×{record['height']}"
        )


def checked_graph(
    vocabulary: Vocabulary,
    labels: Sequence[int],
    masks: RunLengths,
    triplets: Sequence[tuple[int, int, int]],
    first_label: int,
) -> SceneGraph:
    """Make a graph from another tool's lists, and refuse any index that is out of range.

    Args:
        vocabulary: the dataset's names.
        labels: the class of each of N segments.
        masks: their N masks.
        triplets: the subject's index, the object's index and the predicate, best first.
        first_label: 0 or 1, the number that the format gives the first class and predicate.
    """
    label_array = np.array(labels, np.int64)
    edges = np.array(triplets, np.int64).reshape(-1, 3)
    _require_range("class", label_array, first_label, len(vocabulary.classes))
    _require_range("predicate", edges[:, 2], first_label, len(vocabulary.predicates))
    _require_range("segment", edges[:, :2], 0, len(labels))
    edges[:, 2] -= first_label
    return SceneGraph(vocabulary, label_array - first_label, masks, edges)


def _require_range(kind: str, values: np.ndarray, first: int, count: int) -> None:
    outside = values[(values < first) | (values >= first + count)]
    if len(outside):
        raise PsgError(f"it names {kind} {outside[0]}, but there are {count}, counted from {first}")
