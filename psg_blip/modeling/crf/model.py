"""The multilinear CRF as two models: on given masks, and on the masks of a Mask2Former."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from psg_blip.config.models import one_of
from psg_blip.data.records import Record
from psg_blip.layers.mask_resizing import Frame
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss
from psg_blip.modeling.mask2former.model import Mask2Former
from psg_blip.modeling.mask2former.pixel_decoder import LEVELS
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import GIVEN_MASKS
from psg_blip.utils.errors import PsgError

from . import config
from .head import CrfHead


@META_ARCH_REGISTRY.register()
class CRF(ImageModel):
    """The CRF on a backbone's features. It finds no masks itself.

    In inference each input has "masks", an `IdMap` or disjoint `RunLengths`. For PredCls it also
    has their "labels".

    Args:
        crf: the head.
        **kwargs: those of `ImageModel`.
    """

    class_heads = ("crf.energy.unary.2.",)
    predicate_heads = ("crf.energy.predicates.", "crf.loss.")

    usage = "predict PHOTOS --weights FOLDER --segmenter default --output DIR"
    config_keys = config.CRF_KEYS

    @configurable
    def __init__(self, *, crf: CrfHead, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.crf = crf

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.base_parts(cfg, LEVELS)
        shapes = parts["backbone"].output_shape()
        channels = sum(shapes[name].channels for name in LEVELS)
        predicts_classes = "sgcls" in cls.modes(cfg)
        return parts | {"crf": CrfHead(cfg, parts["vocabulary"], channels, predicts_classes)}

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        """A model that was trained for SGCls can also be given the classes."""
        mode = one_of("MODEL.CRF.MODE", cfg.MODEL.CRF.MODE, GIVEN_MASKS)
        return ("sgcls", "predcls") if mode == "sgcls" else ("predcls",)

    @property
    def predicate_loss(self) -> CrossEntropyLoss:
        return self.crf.loss

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """The CRF's losses on the true masks."""
        return self.crf.losses(self._feature_maps(batch), batch, counts)

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output has a "graph" whose nodes are the given masks."""
        return _relate_given_masks(self.crf, self._feature_maps(batch), batch)

    def _feature_maps(self, batch: list[Record]) -> list[Tensor]:
        features = self.features(self.images(batch))
        return [features[name] for name in LEVELS]


@META_ARCH_REGISTRY.register()
class Mask2FormerCRF(Mask2Former):
    """The CRF on the features of Mask2Former's pixel decoder.

    The CRF learns from the true masks. In inference it relates the segmenter's masks or, as `CRF`
    does, the "masks" of an input that has them.

    Args:
        crf: the head.
        freeze_segmenter: whether only the CRF is trained.
        **kwargs: those of `Mask2Former`.
    """

    class_heads = Mask2Former.class_heads + CRF.class_heads
    predicate_heads = CRF.predicate_heads

    config_keys = config.MASK2FORMER_CRF_KEYS

    @configurable
    def __init__(self, *, crf: CrfHead, freeze_segmenter: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if freeze_segmenter:
            self.requires_grad_(False)  # before the CRF becomes a part of the model
        self.crf = crf
        self.freeze_segmenter = freeze_segmenter
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = super().from_config(cfg)
        channels = len(LEVELS) * cfg.MODEL.DIM
        return parts | {
            "crf": CrfHead(cfg, parts["vocabulary"], channels, predicts_classes=True),
            "freeze_segmenter": cfg.MODEL.CRF.FREEZE_SEGMENTER,
        }

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        """It finds masks, and it also takes given ones."""
        return ("sgdet", *GIVEN_MASKS)

    @property
    def predicate_loss(self) -> CrossEntropyLoss:
        return self.crf.loss

    def train(self, mode: bool = True) -> Self:
        """Set the mode. A frozen backbone stays in evaluation mode, so it has no drop path."""
        super().train(mode)
        self.backbone.train(mode and not self.freeze_segmenter)
        return self

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """The CRF's losses and, unless the segmenter is frozen, Mask2Former's."""
        if self.freeze_segmenter:
            return self.crf.losses(self._feature_maps(batch), batch, counts)
        predictions, _ = self.predict(self.images(batch))
        segmenter_losses = self.criterion_losses(predictions, batch, counts)
        return segmenter_losses | self.crf.losses(predictions.levels, batch, counts)

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output has a "graph", on the input's "masks" if it has them."""
        has_masks = ["masks" in sample for sample in batch]
        if all(has_masks):
            return _relate_given_masks(self.crf, self._feature_maps(batch), batch)
        if any(has_masks):
            return [self.infer([sample])[0] for sample in batch]
        return super().infer(batch)

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        """Segment the batch's image `index`, and relate its segments."""
        candidates = self.segmenter.candidates(predictions, index)
        segments, kept, _ = self.segmenter(candidates, frame)
        # The last layer's logits of the segments' queries, without "no object".
        class_logits = predictions.class_logits[index, -1, 0, candidates.queries[kept], :-1]
        graph = self.crf.relate(
            _maps_of_image(predictions.levels, index),
            frame.resized,
            segments.masks,
            evidence=class_logits.log_softmax(-1),
        )
        return replace(graph, scores=graph.scores * segments.scores)

    def _feature_maps(self, batch: list[Record]) -> list[Tensor]:
        return self.encode(self.images(batch))[0]


def _maps_of_image(feature_maps: Sequence[Tensor], index: int) -> list[Tensor]:
    return [level[index : index + 1] for level in feature_maps]


def _relate_given_masks(
    head: CrfHead, feature_maps: Sequence[Tensor], batch: list[Record]
) -> list[Record]:
    outputs = []
    for index, sample in enumerate(batch):
        if "masks" not in sample:
            raise PsgError("this model finds no masks itself, so it must be given them")
        labels = sample.get("labels")
        image_size = sample["image"].shape[1:]
        graph = head.relate(
            _maps_of_image(feature_maps, index), image_size, sample["masks"], labels
        )
        outputs.append({"graph": replace(graph, mode="sgcls" if labels is None else "predcls")})
    return outputs
