"""Pixel counts between predicted and true masks, taken from run lengths."""

from dataclasses import dataclass

import numpy as np

from psg_blip.structures.masks import RunLengths


@dataclass
class Overlap:
    shared: np.ndarray  # (predicted, true)
    predicted: np.ndarray  # (predicted, 1) areas
    true: np.ndarray  # (true,) areas

    @classmethod
    def of(cls, predicted: RunLengths, true: RunLengths) -> "Overlap":
        return cls(predicted.intersections(true), predicted.areas()[:, None], true.areas())

    @property
    def union(self) -> np.ndarray:
        return self.predicted + self.true - self.shared
