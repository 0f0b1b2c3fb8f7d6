"""Mask2Former (Cheng et al., CVPR 2022): panoptic segmentation alone. Its graphs have no edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from psg_blip.structures import SceneGraph

from . import config
from .mask_model import MaskModel
from .panoptic import Frame
from .postprocess import Segmenter
from .targets import Predictions


@META_ARCH_REGISTRY.register()
class Mask2Former(MaskModel):
    config_keys = config.MASK2FORMER_KEYS

    @configurable
    def __init__(self, *, segmenter: Segmenter, **parts: Any) -> None:
        super().__init__(**parts)
        self.segmenter = segmenter

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.shared_parts(cfg, triplets=False)
        return parts | {"segmenter": Segmenter.from_config(cfg, parts["vocabulary"])}

    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        levels, mask_features = self.encode(images)
        predictions, _ = self.decoder.read(self.decoder(levels, mask_features), mask_features)
        return replace(predictions, levels=levels), {}

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        return self.segmenter(self.segmenter.candidates(predictions, index), frame)[0]
