"""From slots to candidate masks, and from those to a graph's nodes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from psg_blip.structures import SceneGraph, Vocabulary

from .panoptic import Frame, panoptic_segments
from .targets import Predictions


class Candidates(NamedTuple):
    logits: Tensor  # (N, h, w)
    labels: np.ndarray
    scores: np.ndarray
    slots: np.ndarray  # that they came from


@dataclass(frozen=True)
class Segmenter:
    vocabulary: Vocabulary
    object_threshold: float
    overlap_threshold: float

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> Self:
        return cls(
            vocabulary, cfg.MODEL.INFERENCE.OBJECT_THRESHOLD, cfg.MODEL.INFERENCE.OVERLAP_THRESHOLD
        )

    def candidates(self, predictions: Predictions, index: int) -> Candidates:
        """The slots of a plain panoptic decoder that found something."""
        classes = predictions.class_logits[index, -1, 0].softmax(-1).cpu().numpy()
        labels, scores = classes.argmax(1), classes.max(1)
        kept = np.flatnonzero(
            (labels < len(self.vocabulary.classes)) & (scores > self.object_threshold)
        )
        return Candidates(predictions.mask_logits(index, kept), labels[kept], scores[kept], kept)

    def __call__(
        self, candidates: Candidates, frame: Frame
    ) -> tuple[SceneGraph, np.ndarray, np.ndarray]:
        """A graph with no edges, each node's best candidate, and each candidate's node (-1 if it went)."""
        (logits, labels, scores, _), things = candidates, len(self.vocabulary.things)
        masks, best, node_of = panoptic_segments(
            logits, labels, scores, things, self.overlap_threshold, frame
        )
        return (
            SceneGraph(self.vocabulary, labels[best], masks, np.zeros(0), scores[best]),
            best,
            node_of,
        )
