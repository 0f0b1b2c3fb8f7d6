"""Counts of a training set's labels. I: images   C: classes   P: predicates   T: relations"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psg_blip.structures import Vocabulary

from .records import Record


@dataclass
class LabelStatistics:
    """Nothing is counted until it is asked for."""

    records: list[Record]
    vocabulary: Vocabulary

    def names(self, kind: str) -> tuple[str, ...]:
        return getattr(self.vocabulary, kind)

    def in_images(self, kind: str) -> np.ndarray:
        """(I, C) or (I, P): how often each image has each of the "classes" or "predicates"."""
        return self._counts[kind]

    @property
    def triplets(self) -> np.ndarray:
        """(T, 3): the subject's class, the object's class and the predicate."""
        return self._counts["triplets"]

    def triplet_counts(self) -> np.ndarray:
        """(C, C, P): how often each of those occurs."""
        counts = np.zeros(
            (*(len(self.vocabulary.classes),) * 2, len(self.vocabulary.predicates)), np.float32
        )
        np.add.at(counts, tuple(self.triplets.T), 1)
        return counts

    @cached_property
    def _counts(self) -> dict[str, np.ndarray]:
        classes, predicates = (
            np.zeros((len(self.records), len(self.names(kind))), np.float32)
            for kind in ("classes", "predicates")
        )
        triplets = []
        for image, record in enumerate(self.records):
            labels = np.array(
                [segment["category_id"] for segment in record["segments_info"]], np.int64
            )
            s, o, p = np.array(record["relations"], np.int64).reshape(-1, 3).T
            np.add.at(classes[image], labels, 1)
            np.add.at(predicates[image], p, 1)
            triplets.append(np.column_stack([labels[s], labels[o], p]))
        return {"classes": classes, "predicates": predicates, "triplets": np.concatenate(triplets)}
