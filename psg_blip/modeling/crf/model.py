"""The multilinear CRF as two models: on given masks, and on Mask2Former's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from psg_blip.config.models import one_of
from psg_blip.data.records import Record
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.image_model import ImageModel
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss
from psg_blip.modeling.mask2former.model import Mask2Former
from psg_blip.modeling.mask2former.panoptic import Frame
from psg_blip.modeling.mask2former.pixel_decoder import LEVELS
from psg_blip.modeling.mask2former.targets import Predictions
from psg_blip.structures import SceneGraph
from psg_blip.structures.modes import GIVEN_MASKS
from psg_blip.utils.errors import PsgError

from . import config
from .head import CrfHead


def _on_given_masks(head: CrfHead, maps: Sequence[Tensor], batch: list[Record]) -> list[Record]:
    outputs = []
    for index, sample in enumerate(batch):
        if "masks" not in sample:
            raise PsgError("this model finds no masks itself, so it must be given them")
        own, labels = [level[index : index + 1] for level in maps], sample.get("labels")
        graph = head.relate(own, sample["image"].shape[1:], sample["masks"], labels)
        outputs.append({"graph": replace(graph, mode="sgcls" if labels is None else "predcls")})
    return outputs


@META_ARCH_REGISTRY.register()
class CRF(ImageModel):
    """In inference each input has "masks", an IdMap or disjoint RunLengths; and, for PredCls, their "labels"."""

    class_heads = ("crf.energy.unary.2.",)
    predicate_heads = ("crf.energy.predicates.", "crf.loss.")

    usage = "predict PHOTOS --weights FOLDER --segmenter default --output DIR"
    config_keys = config.CRF_KEYS

    @configurable
    def __init__(self, *, crf: CrfHead, **parts: Any) -> None:
        super().__init__(**parts)
        self.crf = crf

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        mode = one_of("MODEL.CRF.MODE", cfg.MODEL.CRF.MODE, GIVEN_MASKS)
        return GIVEN_MASKS[GIVEN_MASKS.index(mode) :]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.base_parts(cfg, LEVELS)
        channels = sum(parts["backbone"].output_shape()[name].channels for name in LEVELS)
        return parts | {
            "crf": CrfHead(cfg, parts["vocabulary"], channels, cls.modes(cfg)[0] == "sgcls")
        }

    @property
    def predicate_loss(self) -> CrossEntropyLoss:
        return self.crf.loss

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        return self.crf.losses(self._maps(batch), batch, counts)

    def infer(self, batch: list[Record]) -> list[Record]:
        return _on_given_masks(self.crf, self._maps(batch), batch)

    def _maps(self, batch: list[Record]) -> list[Tensor]:
        features = self.features(self.images(batch))
        return [features[name] for name in LEVELS]


@META_ARCH_REGISTRY.register()
class Mask2FormerCRF(Mask2Former):
    """The CRF learns from the true masks, and runs on the segmenter's, or on given ones as `CRF` does."""

    class_heads = Mask2Former.class_heads + CRF.class_heads
    predicate_heads = CRF.predicate_heads

    config_keys = config.MASK2FORMER_CRF_KEYS

    @configurable
    def __init__(self, *, crf: CrfHead, frozen: bool, **parts: Any) -> None:
        super().__init__(**parts)
        if frozen:
            self.requires_grad_(False)
        self.crf, self.frozen = crf, frozen

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        return ("sgdet", *GIVEN_MASKS)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = super().from_config(cfg)
        crf = CrfHead(cfg, parts["vocabulary"], len(LEVELS) * cfg.MODEL.DIM, classifies=True)
        return parts | {"crf": crf, "frozen": cfg.MODEL.CRF.FREEZE_SEGMENTER}

    @property
    def predicate_loss(self) -> CrossEntropyLoss:
        return self.crf.loss

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        if self.frozen:
            return self.crf.losses(self.encode(self.images(batch))[0], batch, counts)
        predictions, _ = self.predict(self.images(batch))
        return self.set_losses(predictions, batch, counts) | self.crf.losses(
            predictions.levels, batch, counts
        )

    def infer(self, batch: list[Record]) -> list[Record]:
        given = ["masks" in sample for sample in batch]
        if all(given):
            return _on_given_masks(self.crf, self.encode(self.images(batch))[0], batch)
        return [self.infer([sample])[0] for sample in batch] if any(given) else super().infer(batch)

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        candidates = self.segmenter.candidates(predictions, index)
        segments, best, _ = self.segmenter(candidates, frame)
        evidence = predictions.class_logits[
            index, -1, 0, candidates.queries[best], :-1
        ].log_softmax(-1)
        levels = [level[index : index + 1] for level in predictions.levels]
        graph = self.crf.relate(levels, frame.resized, segments.masks, evidence=evidence)
        return replace(graph, scores=graph.scores * segments.scores)
