"""Counts of a training set's labels.

I: images   C: classes   P: predicates   T: relations
A `kind` is "classes" or "predicates".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psg_blip.structures import Vocabulary

from .records import Record, record_labels


@dataclass
class LabelStatistics:
    """Counts the labels of some records, when they are first asked for.

    Attributes:
        records: the training records.
        vocabulary: their dataset's names.
    """

    records: list[Record]
    vocabulary: Vocabulary

    def names(self, kind: str) -> tuple[str, ...]:
        """The names of the classes, or of the predicates."""
        return getattr(self.vocabulary, kind)

    def in_images(self, kind: str) -> np.ndarray:
        """(I, C) or (I, P) float32: how often each image has each class, or each predicate."""
        return self._counts[kind]

    @property
    def triplets(self) -> np.ndarray:
        """(T, 3): the subject's class, the object's class and the predicate of each relation."""
        return self._counts["triplets"]

    def triplet_counts(self) -> np.ndarray:
        """(C, C, P) float32: how often each triplet occurs."""
        num_classes = len(self.vocabulary.classes)
        counts = np.zeros((num_classes, num_classes, len(self.vocabulary.predicates)), np.float32)
        np.add.at(counts, tuple(self.triplets.T), 1)
        return counts

    @cached_property
    def _counts(self) -> dict[str, np.ndarray]:
        num_images = len(self.records)
        class_counts = np.zeros((num_images, len(self.vocabulary.classes)), np.float32)
        predicate_counts = np.zeros((num_images, len(self.vocabulary.predicates)), np.float32)
        triplets = []
        for image, record in enumerate(self.records):
            labels = np.array(record_labels(record), np.int64)
            subjects, objects, predicates = np.array(record["relations"], np.int64).reshape(-1, 3).T
            np.add.at(class_counts[image], labels, 1)
            np.add.at(predicate_counts[image], predicates, 1)
            triplets.append(np.column_stack([labels[subjects], labels[objects], predicates]))
        return {
            "classes": class_counts,
            "predicates": predicate_counts,
            "triplets": np.concatenate(triplets),
        }
