"""From the slots of a plain panoptic decoder to segments."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from ..structures import SceneGraph, Vocabulary
from .panoptic import Frame, panoptic_segments
from .targets import Predictions


class Segments(NamedTuple):
    graph: SceneGraph  # with no edges
    slots: np.ndarray  # each node's best
    logits: Tensor  # (candidates, h, w): the masks of the slots that found something
    node_of: np.ndarray  # (candidates,), or -1 for one that lost too much of its mask


@dataclass(frozen=True)
class Segmenter:
    vocabulary: Vocabulary
    object_threshold: float
    overlap_threshold: float

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> Self:
        return cls(vocabulary, cfg.MODEL.INFERENCE.OBJECT_THRESHOLD, cfg.MODEL.INFERENCE.OVERLAP_THRESHOLD)

    def __call__(self, predictions: Predictions, index: int, frame: Frame) -> Segments:
        classes = predictions.class_logits[index, -1, 0].softmax(-1).cpu().numpy()
        labels, scores = classes.argmax(1), classes.max(1)
        kept = np.flatnonzero((labels < len(self.vocabulary.classes)) & (scores > self.object_threshold))
        labels, scores, logits = labels[kept], scores[kept], predictions.mask_logits(index, kept)
        things = len(self.vocabulary.things)
        masks, best, node_of = panoptic_segments(logits, labels, scores, things, self.overlap_threshold, frame)
        graph = SceneGraph(self.vocabulary, labels[best], masks, np.zeros((0, 3)), scores[best])
        return Segments(graph, kept[best], logits, node_of)
