"""COCO's panoptic quality.

B: sets of weights   I: images   C: classes   N: predicted nodes   M: true segments
"""

import numpy as np
from scipy.sparse import coo_array

from psg_blip.structures import SceneGraph, Vocabulary

from .overlap import Overlap
from .recall import divide

# A match, with its IoU; or a false positive or a miss, with an IoU of 0.
SEGMENT_ROW = np.dtype([("image", np.int32), ("label", np.int32), ("iou", np.float64)])


def segment_rows(
    prediction: SceneGraph, truth: SceneGraph, overlap: Overlap, image: int
) -> np.ndarray:
    """One image's matches, false positives and misses.

    Args:
        prediction: a graph with N disjoint masks.
        truth: the annotated graph, with M.
        overlap: of those masks.
        image: the image's number.

    Returns:
        Rows of type SEGMENT_ROW.
    """
    same_class = prediction.labels[:, None] == truth.labels
    on_void = overlap.predicted_areas - overlap.intersection.sum(1, keepdims=True)
    on_crowd = (overlap.intersection * (same_class & truth.crowd)).sum(1, keepdims=True)
    is_ignored = (2 * (on_void + on_crowd) > overlap.predicted_areas)[:, 0]
    union = overlap.union - on_void
    matched = same_class & ~truth.crowd & (2 * overlap.intersection > union)

    matches = truth.labels[matched.nonzero()[1]]
    false_positives = prediction.labels[~matched.any(1) & ~is_ignored]
    misses = truth.labels[~matched.any(0) & ~truth.crowd]
    labels = np.concatenate([matches, false_positives, misses])

    rows = np.zeros(len(labels), SEGMENT_ROW)
    rows["image"] = image
    rows["label"] = labels
    rows["iou"][: len(matches)] = overlap.intersection[matched] / union[matched]
    return rows


def panoptic_quality(
    rows: np.ndarray, weights: np.ndarray, vocabulary: Vocabulary
) -> dict[str, np.ndarray]:
    """PQ and its parts, in percent.

    Args:
        rows: of type SEGMENT_ROW.
        weights: (B, I) how often each image counts.
        vocabulary: says which classes are things.

    Returns:
        PQ, SQ, RQ, PQ_th and PQ_st, each (B,). One with no class to count is NaN.
    """
    shape = (weights.shape[1], len(vocabulary.classes))

    def class_sums(values: np.ndarray) -> np.ndarray:
        return weights @ coo_array((values.astype(float), (rows["image"], rows["label"])), shape)

    matches = class_sums(rows["iou"] > 0)  # (B, C)
    errors = class_sums(rows["iou"] == 0)
    sq = class_sums(rows["iou"]) / np.where(matches > 0, matches, 1)
    rq = matches / np.where(matches > 0, matches + errors / 2, 1)
    is_counted = matches + errors > 0
    is_thing = np.arange(shape[1]) < len(vocabulary.things)

    def mean(values: np.ndarray, is_included: np.ndarray) -> np.ndarray:
        return 100 * divide((values * is_included).sum(1), is_included.sum(1))

    return {
        "PQ": mean(sq * rq, is_counted),
        "SQ": mean(sq, is_counted),
        "RQ": mean(rq, is_counted),
        "PQ_th": mean(sq * rq, is_counted & is_thing),
        "PQ_st": mean(sq * rq, is_counted & ~is_thing),
    }
