"""A batch of images as one list of nodes and one list of pairs, so that nothing is padded.

N: nodes of all images   E: ordered pairs of two nodes of one image
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from psg_blip.data.records import Record
from psg_blip.layers.device import to_device
from psg_blip.modeling.crf.regions import geometry_between

BOX_FEATURES = 8


@lru_cache(maxsize=128)
def ordered_pairs(nodes: int) -> np.ndarray:
    """(nodes × (nodes - 1), 2): each subject with each other node, row by row."""
    return np.argwhere(~np.eye(nodes, dtype=bool))


@dataclass
class PackedGraphs:
    """The nodes and the ordered pairs of all the images of a batch."""

    labels: Tensor  # (N,)
    box_features: Tensor  # (N, BOX_FEATURES)
    subjects: Tensor  # (E,) index into the nodes
    objects: Tensor  # (E,)
    geometry: Tensor  # (E, GEOMETRY)

    @classmethod
    def of(cls, batch: list[Record], device: torch.device) -> Self:
        """Each sample has "labels", "boxes" (XYXY, in pixels), "height" and "width"."""
        counts = [len(sample["labels"]) for sample in batch]
        starts = np.cumsum([0, *counts[:-1]])
        pairs = [ordered_pairs(count) + start for count, start in zip(counts, starts, strict=True)]
        subjects, objects = to_device(np.concatenate(pairs), device).T

        labels = np.concatenate([sample["labels"] for sample in batch]).astype(np.int64)
        boxes = np.concatenate([sample["boxes"] for sample in batch])
        sides = np.repeat([[sample["width"], sample["height"]] for sample in batch], counts, 0)
        in_frame = to_device(boxes / np.tile(sides, 2), device).float()
        # Both axes share one unit here, so that a box keeps its shape.
        scaled = to_device(boxes / np.sqrt(sides.prod(1, keepdims=True)), device).float()
        geometry = geometry_between(
            scaled[subjects], scaled[objects], fill_ratios=scaled.new_ones(len(subjects), 2)
        )
        return cls(to_device(labels, device), _box_features(in_frame), subjects, objects, geometry)


def _box_features(boxes: Tensor) -> Tensor:
    """Each box's place and size in its frame, brought to about the range of -2 to 2."""
    sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3)
    return torch.cat([4 * boxes - 2, sizes.log() + 1.5, 4 * sizes - 1.5], -1)
