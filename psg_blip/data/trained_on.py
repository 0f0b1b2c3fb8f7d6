"""What a checkpoint has been trained on, so that no later score is wrongly called held out."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from psg_blip.structures import Vocabulary

from .records import Record, record_labels

KEY_LENGTH = 16  # hexadecimal digits


def photo_key(record: Record) -> str:
    """A hash of a photo's name, size and length in bytes. It holds when the folder is moved.

    It is empty for a record that has no photo.
    """
    name = os.path.basename(record["file_name"])  # noqa: PTH119 (Path is slow)
    if not name:
        return ""
    try:
        content: object = os.path.getsize(record["file_name"])  # noqa: PTH202
    except OSError:  # a model of boxes needs no file
        content = [annotation["bbox"] for annotation in record.get("annotations", ())]
    text = repr((name, record["height"], record["width"], content))
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


@dataclass(frozen=True)
class TrainedOn:
    """The data that a model has seen. `a | b` is what it has seen in two runs.

    Attributes:
        photos: the `photo_key` of each photo.
        classes: the names of the classes that those photos' labels have.
    """

    photos: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, records: Iterable[Record], vocabulary: Vocabulary) -> Self:
        """The photos and the classes of these training records."""
        photos = set()
        labels: set[int] = set()
        for record in records:
            photos.add(photo_key(record))
            labels.update(record_labels(record))
        classes = vocabulary.classes
        return cls(frozenset(photos - {""}), frozenset(classes[label] for label in labels))

    def __or__(self, other: Self) -> Self:
        return type(self)(self.photos | other.photos, self.classes | other.classes)

    def count_in(self, records: Iterable[Record]) -> int:
        """How many of these records show a photo that was trained on."""
        if not self.photos:  # this spares a look at each file
            return 0
        return sum(photo_key(record) in self.photos for record in records)

    def encode(self) -> dict[str, Any]:
        """As plain data, for a checkpoint."""
        return {"photos": "".join(sorted(self.photos)), "classes": sorted(self.classes)}

    @classmethod
    def decode(cls, content: dict[str, Any]) -> Self:
        """The reverse of `encode`."""
        text = content["photos"]
        photos = (text[start : start + KEY_LENGTH] for start in range(0, len(text), KEY_LENGTH))
        return cls(frozenset(photos), frozenset(content["classes"]))
