"""Mask2Former (Cheng et al., CVPR 2022): panoptic segmentation alone. Its graphs have no edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ..structures import SceneGraph
from .mask_model import MaskModel
from .panoptic import Frame, panoptic_segments
from .targets import Predictions


@META_ARCH_REGISTRY.register()
class Mask2Former(MaskModel):
    @configurable
    def __init__(self, *, object_threshold: float, overlap_threshold: float, **parts: Any) -> None:
        super().__init__(**parts)
        self.object_threshold, self.overlap_threshold = object_threshold, overlap_threshold

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            **cls.shared_parts(cfg, triplets=False),
            "object_threshold": cfg.MODEL.INFERENCE.OBJECT_THRESHOLD,
            "overlap_threshold": cfg.MODEL.INFERENCE.OVERLAP_THRESHOLD,
        }

    def predict(self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()) -> tuple[Predictions, dict[str, Tensor]]:
        levels, mask_features = self.encode(images)
        return self.read_states(self.decoder(levels, mask_features), mask_features)[0], {}

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        classes = predictions.class_logits[index, -1, 0].softmax(-1).cpu().numpy()
        labels, scores = classes.argmax(1), classes.max(1)
        kept = np.flatnonzero((labels < len(self.vocabulary.classes)) & (scores > self.object_threshold))
        labels, scores, logits = labels[kept], scores[kept], predictions.mask_logits(index, kept)
        things = len(self.vocabulary.things)
        masks, best, _ = panoptic_segments(logits, labels, scores, things, self.overlap_threshold, frame)
        return SceneGraph(self.vocabulary, labels[best], masks, np.zeros((0, 3)), scores[best])
