"""Mask2Former (Cheng et al., CVPR 2022): panoptic segmentation alone."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from psg_blip.layers.mask_resizing import Frame
from psg_blip.structures import SceneGraph

from . import config
from .criterion import Criterion
from .mask_model import MaskModel
from .postprocess import Segmenter
from .predictions import Predictions
from .transformer_decoder import MaskedDecoder


@META_ARCH_REGISTRY.register()
class Mask2Former(MaskModel):
    """Each query predicts one segment. The graphs have no edges.

    Args:
        segmenter: the post-processing.
        parts: the arguments of `MaskModel`.
    """

    config_keys = config.MASK2FORMER_KEYS

    @configurable
    def __init__(self, *, segmenter: Segmenter, **parts: Any) -> None:
        super().__init__(**parts)
        self.segmenter = segmenter

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.encoder_parts(cfg)
        vocabulary = parts["vocabulary"]
        parts["decoder"] = MaskedDecoder(cfg, len(vocabulary.classes))
        parts["criterion"] = Criterion(cfg, None)
        parts["segmenter"] = Segmenter.from_config(cfg, vocabulary)
        return parts

    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        levels, mask_features = self.encode(images)
        queries = self.decoder(levels, mask_features)
        predictions, _ = self.decoder.forward_heads(queries, mask_features)
        predictions.levels = levels
        return predictions, {}

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        graph, _, _ = self.segmenter(self.segmenter.candidates(predictions, index), frame)
        return graph
