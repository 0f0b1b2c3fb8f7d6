"""Pixel counts between predicted and true masks, taken from their run lengths."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from psg_blip.structures import SceneGraph


@dataclass(frozen=True)
class Overlap:
    """How N predicted masks overlap M true masks, in pixels."""

    intersection: np.ndarray  # (N, M)
    predicted_areas: np.ndarray  # (N, 1)
    true_areas: np.ndarray  # (M,)

    @classmethod
    def of(cls, prediction: SceneGraph, truth: SceneGraph) -> Self:
        """The overlap of two graphs of the same image."""
        predicted = prediction.masks.run_lengths()
        true = truth.masks.run_lengths()
        return cls(predicted.intersections(true), predicted.areas()[:, None], true.areas())

    @property
    def union(self) -> np.ndarray:
        """(N, M)."""
        return self.predicted_areas + self.true_areas - self.intersection

    @property
    def ious(self) -> np.ndarray:
        """(N, M). Two empty masks have an IoU of 0."""
        return self.intersection / np.maximum(self.union, 1)
