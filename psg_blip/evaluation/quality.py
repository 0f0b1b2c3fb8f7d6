"""COCO's panoptic quality."""

import numpy as np

from psg_blip.structures import SceneGraph, Vocabulary

from .overlap import Overlap


class PanopticQuality:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.things = len(vocabulary.things)
        # For each class: matches, the sum of their IoUs, and false positives and misses together.
        self.counters = np.zeros((3, len(vocabulary.classes)))

    def add(self, prediction: SceneGraph, truth: SceneGraph, overlap: Overlap) -> None:
        same_class = prediction.labels[:, None] == truth.labels
        on_void = overlap.predicted - overlap.shared.sum(1, keepdims=True)
        union = overlap.union - on_void
        matched = same_class & ~truth.crowd & (2 * overlap.shared > union)
        on_crowd = (overlap.shared * (same_class & truth.crowd)).sum(1, keepdims=True)
        ignored = (2 * (on_void + on_crowd) > overlap.predicted)[:, 0]

        matches, ious, errors = self.counters
        labels = truth.labels[matched.nonzero()[1]]
        np.add.at(matches, labels, 1)
        np.add.at(ious, labels, overlap.shared[matched] / union[matched])
        np.add.at(errors, prediction.labels[~matched.any(1) & ~ignored], 1)
        np.add.at(errors, truth.labels[~matched.any(0) & ~truth.crowd], 1)

    def merge(self, other: "PanopticQuality") -> None:
        self.counters += other.counters

    def scores(self) -> dict[str, float | None]:
        """None for a group with nothing to count."""
        matches, ious, errors = self.counters
        counted, is_thing = matches + errors > 0, np.arange(len(matches)) < self.things
        sq, rq = ious / np.maximum(matches, 1), matches / np.maximum(matches + errors / 2, 0.5)

        def mean(values: np.ndarray, group: np.ndarray) -> float | None:
            return 100 * float(values[group].mean()) if group.any() else None

        return {
            "PQ": mean(sq * rq, counted),
            "SQ": mean(sq, counted),
            "RQ": mean(rq, counted),
            "PQ_th": mean(sq * rq, counted & is_thing),
            "PQ_st": mean(sq * rq, counted & ~is_thing),
        }
