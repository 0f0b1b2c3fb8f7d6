"""A graph for reading, which says each thing once.

The model ranks every ordered pair, as recall needs. A reader wants less: not both "a beside b" and
"b beside a", and not "sky over" ten things before "person riding horse". The model also sees only
boxes, so the masks can deny what it says. The rules go by OpenPSG's names for the predicates.
"""

from collections import Counter

import cv2
import numpy as np

from psg_blip.data.images import fitted_size
from psg_blip.structures import SceneGraph

STANDING = {"on", "standing on", "walking on", "running on", "parked on", "driving on"}
SUPPORT = STANDING | {"in", "sitting on", "lying on", "riding", "attached to"}
GRIP = {"holding", "carrying", "wearing", "swinging", "eating", "drinking"}
CONTACT = SUPPORT | GRIP | {"touching", "leaning on", "kissing", "driving"}
LAYOUT = {"over", "in front of", "beside"}  # these hold for many pairs, and say little
MAX_LAYOUT_EDGES = 2  # of one predicate, at one node
# Under these scores, about half of the default segmenter's segments have the wrong class.
MIN_THING_SCORE = 0.9
MIN_STUFF_SCORE = 0.6
HIDING = {"holding", "riding", "sitting on"}  # these hide a part of the object, so it scores less
MAP_SIDE = 256
CONTACT_RADIUS = 3  # in pixels of that map
BASE_SHARE = 0.3  # of a segment's height: the part that it stands on
MIN_ENCLOSED_SHARE = 0.6  # of a segment's outline, for it to be in another
MAX_GAP = 1.0  # between two segments that are beside each other, in sides of the smaller one


def for_reading(graph: SceneGraph) -> SceneGraph:
    """Drop each edge that repeats a better one, or that its segments contradict.

    Args:
        graph: with its best edges first.

    Returns:
        The same nodes, with the remaining edges in the same order.
    """
    if not len(graph.edges):
        return graph
    is_thing = graph.labels < len(graph.vocabulary.things)
    is_sure = graph.scores >= np.where(is_thing, MIN_THING_SCORE, MIN_STUFF_SCORE)
    is_sure |= graph.mode != "sgdet"  # the user has chosen these segments
    masks = _Masks(graph)

    used: Counter[tuple] = Counter()
    kept = []
    for index, (subject, object_, predicate) in enumerate(graph.edges.tolist()):
        name = graph.vocabulary.predicates[predicate]
        limits = _limits(graph, subject, object_, name)
        is_new = all(used[key] < limit for key, limit in limits.items())
        is_trusted = name in HIDING or (is_sure[subject] and is_sure[object_])
        if is_new and is_trusted and masks.allow(subject, object_, name):
            used.update(limits.keys())
            kept.append(index)
    return graph.select_edges(np.array(kept, np.int64))


def _limits(graph: SceneGraph, subject: int, object_: int, name: str) -> dict[tuple, int]:
    """The kinds of statement that an edge makes, each with how many of it a graph may have."""
    limits: dict[tuple, int] = {("pair", *sorted([subject, object_])): 1}
    if name in SUPPORT:
        limits["rests", subject] = 1
    if name in GRIP:
        limits["is held", object_] = 1
        limits[name, subject, "one of class", graph.labels[object_]] = 1
    if name in LAYOUT:
        limits[name, subject] = MAX_LAYOUT_EDGES
        limits[name, object_] = MAX_LAYOUT_EDGES
        limits[name, "between classes", *sorted(graph.labels[[subject, object_]])] = 1
    return limits


class _Masks:
    """A graph's masks, drawn small."""

    def __init__(self, graph: SceneGraph) -> None:
        masks = graph.masks.run_lengths()
        self.id_map = masks.paint(fitted_size(masks.size, MAP_SIDE, MAP_SIDE))
        self.boxes = masks.boxes()
        self.kernel = np.ones((2 * CONTACT_RADIUS + 1,) * 2, np.uint8)

    def allow(self, subject: int, object_: int, name: str) -> bool:
        """Whether the two masks lie as this predicate needs."""
        if name == "beside":
            return not _are_far_apart(self.boxes[subject], self.boxes[object_])
        if name not in CONTACT:
            return True
        mask = self.id_map == subject + 1
        other = self.id_map == object_ + 1
        if not mask.any():
            return False
        if name == "in":
            outline = self._grown(mask) & ~mask
            return np.count_nonzero(outline & other) > MIN_ENCLOSED_SHARE * outline.sum()
        reach = self._reach_of_base(mask) if name in STANDING else self._grown(mask)
        return bool(reach[other].any())

    def _grown(self, mask: np.ndarray) -> np.ndarray:
        return cv2.dilate(mask.view(np.uint8), self.kernel).view(bool)

    def _reach_of_base(self, mask: np.ndarray) -> np.ndarray:
        """What the mask's lowest part touches, also across void, such as a cup's saucer."""
        rows = np.flatnonzero(mask.any(1))
        base = mask.copy()
        base[: round(rows[-1] - BASE_SHARE * (rows[-1] - rows[0]))] = False
        near = self._grown(base)
        _, components = cv2.connectedComponents((near | (self.id_map == 0)).view(np.uint8))
        return self._grown(np.isin(components, components[near]))


def _are_far_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Each is an XYXY box."""
    gap = np.maximum(first[:2] - second[2:], second[:2] - first[2:]).max()
    long_sides = [(box[2:] - box[:2]).max() for box in (first, second)]
    return gap > MAX_GAP * min(long_sides)
