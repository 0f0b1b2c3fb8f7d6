"""Photo-to-triplet recall on VRD, whose objects are boxes and whose words are not OpenPSG's.

A true triplet counts only if OpenPSG's words can say it. A thing is matched by its class and a
box IoU of 0.5, and stuff by its class. VRD's "on" is matched by any of OpenPSG's kinds of "on".
"""

from typing import NamedTuple

import numpy as np

from psg_blip.formats.box_graph import BoxGraph
from psg_blip.structures import SceneGraph
from psg_blip.utils.boxes import box_ious

from .translation import OPENPSG, translation_of

MIN_IOU = 0.5
ON = OPENPSG.predicates.index("on")
KINDS_OF_ON = [index for index, name in enumerate(OPENPSG.predicates) if name.endswith(" on")]


class TrueTriplet(NamedTuple):
    """An annotated relation, in OpenPSG's words."""

    subject: int  # among the objects of the BoxGraph
    object: int
    predicates: tuple[int, ...]  # any of these is right


def matching_segments(truth: BoxGraph, segments: SceneGraph) -> np.ndarray:
    """(objects, segments): 0 where they do not match, and otherwise more for a better fit."""
    ious = box_ious(np.reshape(truth.boxes, (-1, 4)), segments.masks.run_lengths().boxes())
    is_stuff = segments.labels >= len(OPENPSG.things)
    classes = translation_of("vrd").classes
    same_class = [np.isin(segments.labels, classes.get(name, ())) for name in truth.names]
    is_match = np.reshape(same_class, ious.shape).astype(bool) & (is_stuff | (ious >= MIN_IOU))
    return is_match * (1 + ious)


def sayable_triplets(truth: BoxGraph) -> list[TrueTriplet]:
    """The distinct true triplets that have a translation, by the table's general rules alone."""
    translation = translation_of("vrd")
    triplets = set()
    for subject, object_, name in truth.relations:
        rule = translation.rule(name)
        class_names = {truth.names[subject], truth.names[object_]}
        if rule is None or not class_names <= translation.classes.keys():
            continue
        predicates = rule.predicates
        if ON in predicates:
            predicates = (*predicates, *KINDS_OF_ON)
        triplets.add(TrueTriplet(*rule.ordered(subject, object_), predicates))
    return sorted(triplets)


def triplet_recall(truth: BoxGraph, graph: SceneGraph, top_k: int) -> tuple[float, float]:
    """Score one photo.

    Args:
        truth: VRD's graph of it. It must have a triplet that OpenPSG's words can say.
        graph: the prediction, with its best edges first.
        top_k: how many edges count.

    Returns:
        The share of those triplets that the edges recall, and the share whose subject and object
        were both found.
    """
    matches = matching_segments(truth, graph) > 0
    subjects, objects, predicates = graph.edges[:top_k].T
    recalled = []
    found = []
    for triplet in sayable_triplets(truth):
        is_pair = matches[triplet.subject, subjects] & matches[triplet.object, objects]
        recalled.append((is_pair & np.isin(predicates, triplet.predicates)).any())
        found.append(matches[triplet.subject].any() and matches[triplet.object].any())
    return float(np.mean(recalled)), float(np.mean(found))
