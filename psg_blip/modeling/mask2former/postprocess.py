"""From a decoder's queries to candidate masks, and from those to a graph's nodes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor

from psg_blip.layers.mask_resizing import Frame
from psg_blip.structures import SceneGraph, Vocabulary

from .panoptic import panoptic_segments
from .predictions import Predictions


class Candidates(NamedTuple):
    """N masks that may become segments. They may overlap."""

    logits: Tensor  # (N, H / 4, W / 4)
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)
    queries: np.ndarray  # (N,) the row of the predictions that each came from


@dataclass(frozen=True)
class Segmenter:
    """Mask2Former's panoptic post-processing.

    Args:
        vocabulary: the classes.
        object_threshold: a query is a candidate if its class scores over this.
        overlap_threshold: a candidate that wins less than this share of its mask is dropped.
    """

    vocabulary: Vocabulary
    object_threshold: float
    overlap_threshold: float

    @classmethod
    def from_config(cls, cfg: CfgNode, vocabulary: Vocabulary) -> Self:
        inference = cfg.MODEL.INFERENCE
        return cls(vocabulary, inference.OBJECT_THRESHOLD, inference.OVERLAP_THRESHOLD)

    def candidates(self, predictions: Predictions, index: int) -> Candidates:
        """The queries of a panoptic decoder that found something in the batch's image `index`."""
        probs = predictions.class_logits[index, -1, 0].softmax(-1).cpu().numpy()
        labels = probs.argmax(1)
        scores = probs.max(1)
        is_object = labels < len(self.vocabulary.classes)
        kept = np.flatnonzero(is_object & (scores > self.object_threshold))
        return Candidates(predictions.mask_logits(index, kept), labels[kept], scores[kept], kept)

    def __call__(
        self, candidates: Candidates, frame: Frame
    ) -> tuple[SceneGraph, np.ndarray, np.ndarray]:
        """Make the candidates disjoint, in the photo's pixels.

        Returns:
            A graph with no edges; each node's best candidate; and each candidate's node, or -1 if
            it was dropped.
        """
        logits, labels, scores, _ = candidates
        num_things = len(self.vocabulary.things)
        masks, best, node_of = panoptic_segments(
            logits, labels, scores, num_things, self.overlap_threshold, frame
        )
        graph = SceneGraph(self.vocabulary, labels[best], masks, np.zeros(0), scores[best])
        return graph, best, node_of
