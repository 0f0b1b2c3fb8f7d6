"""From a source's graph to a scene: its boxes and relations, in OpenPSG's words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psg_blip.formats.box_graph import BoxGraph
from psg_blip.structures import SceneGraph

from .matching import matching_segments
from .translation import is_stuff, translation_of

STAND_IN_PROBABILITY = 0.4


@dataclass
class Scene:
    """N objects in OpenPSG's classes, and their relations."""

    size: np.ndarray  # (2,) width and height
    labels: list[int]  # (N,)
    boxes: np.ndarray  # (N, 4) XYXY
    relations: list[tuple[int, int, int]]  # subject, object and predicate


def translate(
    graph: BoxGraph, source: str, rng: np.random.Generator, stand_ins: bool = False
) -> Scene:
    """The part of a graph that OpenPSG's words can say. The boxes of one stuff class become one.

    Args:
        graph: in its source's own words.
        source: the source's name in the tables.
        rng: draws each name's class from those that it may be.
        stand_ins: whether a class is sometimes replaced by one that has the same relations.
    """
    class_of = _draw_classes(graph, source, rng, stand_ins)
    labels: list[int] = []
    boxes: list[np.ndarray] = []
    node_of = {}
    for index, (name, box) in enumerate(zip(graph.names, np.array(graph.boxes), strict=True)):
        if name not in class_of:
            continue
        label = class_of[name]
        if is_stuff(label) and label in labels:
            node = labels.index(label)
            boxes[node] = _union_box(boxes[node], box)
        else:
            node = len(labels)
            labels.append(label)
            boxes.append(box)
        node_of[index] = node

    relations = _translate_relations(graph, source, node_of, labels)
    size = np.array([graph.width, graph.height])
    return Scene(size, labels, np.reshape(boxes, (-1, 4)), relations)


def segmented_scene(graph: BoxGraph, segments: SceneGraph) -> Scene:
    """A VRD photo's predicted segments, with the photo's true relations moved onto them."""
    fits = matching_segments(graph, segments)
    node_of = {index: int(row.argmax()) for index, row in enumerate(fits) if row.any()}
    labels = segments.labels.tolist()
    relations = _translate_relations(graph, "vrd", node_of, labels)
    size = np.array([graph.width, graph.height])
    return Scene(size, labels, segments.masks.run_lengths().boxes(), relations)


def _draw_classes(
    graph: BoxGraph, source: str, rng: np.random.Generator, stand_ins: bool
) -> dict[str, int]:
    """One OpenPSG class for each of the graph's names that has a translation."""
    translation = translation_of(source)
    class_of = {}
    for name in sorted(set(graph.names) & translation.classes.keys()):
        choices = translation.classes[name]
        if stand_ins and translation.stand_ins[name] and rng.random() < STAND_IN_PROBABILITY:
            choices = translation.stand_ins[name]
        class_of[name] = choices[rng.integers(len(choices))]
    return class_of


def _union_box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(first[:2], second[:2]), np.maximum(first[2:], second[2:])])


def _translate_relations(
    graph: BoxGraph, source: str, node_of: dict[int, int], labels: Sequence[int]
) -> list[tuple[int, int, int]]:
    """`node_of` gives the new node of each object that has one, and `labels` their classes."""
    relations = set()
    for old_subject, old_object, name in graph.relations:
        if old_subject not in node_of or old_object not in node_of:
            continue
        subject = node_of[old_subject]
        object_ = node_of[old_object]
        rule = translation_of(source).rule(name, labels[subject], labels[object_])
        if rule and subject != object_:
            relations.add((*rule.ordered(subject, object_), rule.predicates[0]))
    return sorted(relations)
