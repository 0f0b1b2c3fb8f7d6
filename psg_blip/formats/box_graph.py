"""One photo's boxes and relations, as the sources of the ready-made relation model give them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .labels import Box, Relation

SAME_OBJECT_IOU = 0.6  # two boxes of one class that overlap this much show one object


@dataclass
class BoxGraph:
    """One photo's objects and relations, with its source's names.

    Attributes:
        photo: its file name or id.
        width: in pixels.
        height: in pixels.
        names: each object's class.
        boxes: each object's box, XYXY in pixels.
        relations: (subject, object, predicate), where the first two index the objects.
    """

    photo: str
    width: float
    height: float
    names: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    relations: list[Relation] = field(default_factory=list)

    def add(self, name: str, box: Box) -> int:
        """Append an object, and return its index."""
        self.names.append(name)
        self.boxes.append(box)
        return len(self.names) - 1

    def find_or_add(self, name: str, box: Box) -> int:
        """The object's index. Some sources draw one object again for each of its relations."""
        same_class = [index for index, other in enumerate(self.names) if other == name]
        index = same_object(box, self.boxes, same_class)
        return self.add(name, box) if index is None else index


def same_object(box: Box, boxes: Sequence[Box], candidates: Iterable[int]) -> int | None:
    """Find an earlier box of the same object.

    Args:
        box: the new box.
        boxes: the earlier boxes.
        candidates: the indices of those that may show the same object.

    Returns:
        The candidate that overlaps `box` most, or None if none reaches SAME_OBJECT_IOU.
    """
    best = None
    best_iou = 0.0
    for index in candidates:
        iou = _iou(box, boxes[index])
        if iou >= SAME_OBJECT_IOU and iou > best_iou:
            best = index
            best_iou = iou
    return best


def _iou(first: Box, second: Box) -> float:
    """For a single pair, NumPy is far slower, and Visual Genome has millions."""
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    first_area = (first[2] - first[0]) * (first[3] - first[1])
    second_area = (second[2] - second[0]) * (second[3] - second[1])
    intersection = width * height
    return intersection / max(first_area + second_area - intersection, 1e-9)
