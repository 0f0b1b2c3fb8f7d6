"""Adds unrelated objects to training scenes.

The public sources list only the objects that are in a relation, but a segmenter finds them all.
A model that had never seen an unrelated object would relate them all.
"""

from dataclasses import replace

import numpy as np

from .scenes import Scene
from .translation import OPENPSG, is_stuff

SIMILAR_PHOTOS = 20  # the unlisted segments come from one of so many photos
MAX_UNLISTED = 6
DISTRACTOR_STUFF = 3
DISTRACTOR_THINGS = 2
DISTRACTOR_SCALES = (0.2, 0.9)


def with_unlisted_segments(
    scenes: list[Scene], segmented: list[Scene], rng: np.random.Generator
) -> list[Scene]:
    """Give each scene the unrelated segments of a photo that has similar classes.

    Args:
        scenes: VRD's.
        segmented: photos with all the segments that the segmenter found in them.
        rng: chooses the photos and their segments.
    """
    class_weights = _tf_idf(segmented)
    cluttered = []
    for scene in scenes:
        similarity = class_weights[:, np.unique(scene.labels)].sum(1)
        photo = segmented[rng.choice(np.argsort(-similarity)[:SIMILAR_PHOTOS])]
        related = {node for relation in photo.relations for node in relation[:2]}
        present_stuff = {label for label in scene.labels if is_stuff(label)}
        unlisted = [
            node
            for node, label in enumerate(photo.labels)
            if node not in related and label not in present_stuff
        ]
        chosen = rng.permutation(unlisted)[:MAX_UNLISTED].astype(int)
        cluttered.append(_pasted(scene, photo, chosen))
    return cluttered


def with_distractors(
    scenes: list[Scene], segmented: list[Scene], rng: np.random.Generator
) -> list[Scene]:
    """Give each scene that has a relation some unrelated objects.

    It gets some stuff and things of a segmented photo, and the object of another scene's relation.
    Half of the time it also gets a person and an object that were seen to have no relation.

    Args:
        scenes: those of one source of actions.
        segmented: photos with all their segments.
        rng: chooses the objects and their places.
    """
    related = [scene for scene in scenes if scene.relations]
    unrelated = [scene for scene in scenes if scene.labels and not scene.relations]
    cluttered = []
    for scene in related:
        photo = segmented[rng.integers(len(segmented))]
        stuff_mask = np.array([is_stuff(label) for label in photo.labels], bool)
        stuff = rng.permutation(np.flatnonzero(stuff_mask))[:DISTRACTOR_STUFF]
        things = rng.permutation(np.flatnonzero(~stuff_mask))[:DISTRACTOR_THINGS]
        scene = _pasted(scene, photo, stuff)
        scene = _pasted(scene, photo, things, rng)

        other = related[rng.integers(len(related))]
        _, lone_object, _ = other.relations[0]
        scene = _pasted(scene, other, np.array([lone_object]), rng)
        if unrelated and rng.random() < 0.5:
            other = unrelated[rng.integers(len(unrelated))]
            scene = _pasted(scene, other, np.arange(len(other.labels))[:2], rng)
        cluttered.append(scene)
    return cluttered


def _tf_idf(photos: list[Scene]) -> np.ndarray:
    """(photos, classes): how well each class characterises each photo."""
    num_classes = len(OPENPSG.classes)
    has_class = np.array([np.bincount(photo.labels, minlength=num_classes) > 0 for photo in photos])
    idf = np.log(len(photos) / (1 + has_class.sum(0)))
    return has_class * idf / np.sqrt(1 + has_class.sum(1, keepdims=True))


def _pasted(
    scene: Scene, other: Scene, nodes: np.ndarray, rng: np.random.Generator | None = None
) -> Scene:
    """The scene with these nodes of another added. With `rng`, they shrink and move together."""
    relative_boxes = other.boxes[nodes] / np.tile(other.size, 2)
    if rng:
        scale = rng.uniform(*DISTRACTOR_SCALES)
        offset = rng.uniform(0, 1 - scale, 2)
        relative_boxes = scale * relative_boxes + np.tile(offset, 2)
    return replace(
        scene,
        labels=scene.labels + [other.labels[node] for node in nodes],
        boxes=np.concatenate([scene.boxes, relative_boxes * np.tile(scene.size, 2)]),
    )
