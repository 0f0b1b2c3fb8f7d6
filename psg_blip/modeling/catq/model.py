"""CATQ (Xu, Chen and Yanai, 2023) and, with BLIP-2, CATQ+ (Xu and Yanai). Each slot predicts one triplet."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.blip2.weights import build_blip2, tokenizer_source
from psg_blip.modeling.mask2former.criterion import Criterion
from psg_blip.modeling.mask2former.mask_model import MaskModel
from psg_blip.modeling.mask2former.panoptic import Frame
from psg_blip.modeling.mask2former.postprocess import Segmenter
from psg_blip.modeling.mask2former.targets import Predictions
from psg_blip.modeling.mask2former.transformer_decoder import MaskedDecoder
from psg_blip.modeling.ml_gcn.classifier import label_classifier
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

from . import config
from .context_fusion import ContextFusion
from .postprocess import TripletPostprocessor
from .relation_visual_decoder import RelationVisualDecoder
from .text_guidance import TextGuidance
from .weights import CatqWeights

GUIDANCE_MODES = ("visual_text", "text", "none")


class PanopticBranch(nn.Module):
    """A grounded model's fourth decoder: Mask2Former's own, trained on all segments."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.decoder, self.criterion = (
            MaskedDecoder(cfg, len(vocabulary.classes), False),
            Criterion(cfg, None),
        )
        self.weight = cfg.MODEL.CATQ.PANOPTIC_WEIGHT

    def forward(self, levels: list[Tensor], mask_features: Tensor) -> Predictions:
        return self.decoder.read(self.decoder(levels, mask_features), mask_features)[0]


@META_ARCH_REGISTRY.register()
class CATQ(CatqWeights, MaskModel):
    config_keys = config.CATQ_KEYS

    @configurable
    def __init__(
        self,
        *,
        fusion: nn.Module,
        classifier: Callable[[int], nn.Module],
        postprocessor: TripletPostprocessor,
        blip2: Blip2 | None = None,
        visual_decoder: RelationVisualDecoder | None = None,
        guidance: TextGuidance | None = None,
        panoptic: PanopticBranch | None = None,
        **parts: Any,
    ) -> None:
        """`classifier` makes the last layer of a predicate head, given its input's width."""
        super().__init__(**parts)
        _, slots, dim = self.decoder.queries.shape
        self.shared_positions = nn.Embedding.from_pretrained(torch.zeros(slots, dim), freeze=False)
        self.predicate_head = nn.Sequential(nn.Linear(3 * dim, dim), nn.ReLU(), classifier(dim))
        self.fusion, self.postprocessor, self.panoptic = fusion, postprocessor, panoptic
        self.blip2, self.visual_decoder, self.guidance = blip2, visual_decoder, guidance

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        model, own, parts = cfg.MODEL, cfg.MODEL.CATQ, cls.shared_parts(cfg, triplets=True)
        parts["fusion"] = nn.Sequential(
            *(
                ContextFusion(model.DIM, model.DECODER.HEADS, model.DECODER.FFN_DIM)
                for _ in range(own.FUSION_LAYERS)
            )
        )
        parts["postprocessor"] = TripletPostprocessor(
            segmenter=Segmenter.from_config(cfg, parts["vocabulary"]),
            relation_threshold=model.INFERENCE.RELATION_THRESHOLD,
            missed_end_threshold=model.INFERENCE.MISSED_END_THRESHOLD,
            predicates_per_slot=model.INFERENCE.PREDICATES_PER_SLOT,
        )
        parts["classifier"] = partial(
            label_classifier, model, "predicates", len(parts["vocabulary"].predicates), none=True
        )
        if own.GROUNDED:
            parts["panoptic"] = PanopticBranch(cfg, parts["vocabulary"])
        if not model.BLIP2.ENABLED:
            return parts
        if own.GUIDANCE not in GUIDANCE_MODES:
            raise PsgError(
                f"MODEL.CATQ.GUIDANCE must be one of {', '.join(GUIDANCE_MODES)}, not {own.GUIDANCE!r}"
            )
        guided = own.GUIDANCE != "none"
        parts["blip2"] = blip2 = build_blip2(model.BLIP2, needs_text=guided)
        parts["visual_decoder"] = RelationVisualDecoder(
            prompt=own.PROMPT,
            guided=guided,
            dim=model.DIM,
            width=blip2.width,
            heads=blip2.qformer.config.num_attention_heads,
            layers=own.VISUAL_LAYERS,
            classifier=partial(parts["classifier"], blip2.width, bias=False),
        )
        if guided:
            parts["guidance"] = TextGuidance(
                with_image=own.GUIDANCE == "visual_text",
                weight=own.GUIDANCE_WEIGHT,
                tokenizer=tokenizer_source(model.BLIP2),
            )
        return parts

    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        levels, mask_features = self.encode(images)
        *earlier, last = self.decoder(levels, mask_features, self.shared_positions.weight)
        predictions, states = self.decoder.read([*earlier, self.fusion(last)], mask_features)
        predictions.panoptic = self.panoptic(levels, mask_features) if self.panoptic else None
        # Which end is the subject cannot be told from SOAG's union, so the head reads all three tokens.
        logits, losses = self.predicate_head(states.movedim(0, -2).flatten(-2)).float(), {}
        if self.blip2 is not None and self.visual_decoder is not None:
            context, patches = (
                states[:, :, -1],
                self.blip2.patch_features(self.blip2.preprocess(images)),
            )
            visual = self.visual_decoder(context, self.blip2.query(patches))
            logits = torch.cat([logits[:, :-1], logits[:, -1:] + visual[:, None]], dim=1)
            if graphs and self.guidance is not None:
                lifted = self.visual_decoder.lift(context[2])
                losses["loss_guidance"] = self.guidance(self.blip2, patches, graphs, lifted)
        # The predicate head alone rejects a slot, so Mask2Former's "no object" logit plays no part.
        predictions.class_logits, predictions.predicate_logits = (
            predictions.class_logits[..., :-1],
            logits,
        )
        return predictions, losses

    def set_losses(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        losses = super().set_losses(predictions, batch, counts)
        if self.panoptic:
            own = self.panoptic.criterion(predictions.panoptic, batch, counts)
            losses |= {
                f"{name}_panoptic": self.panoptic.weight * loss for name, loss in own.items()
            }
        return losses

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        assert predictions.predicate_logits is not None and self.predicate_loss is not None
        classes = predictions.class_logits[index, -1].flatten(0, 1).softmax(-1).cpu().numpy()
        predicates = (
            self.predicate_loss.probabilities(predictions.predicate_logits[index, -1]).cpu().numpy()
        )
        segments = (
            self.postprocessor.segmenter.candidates(predictions.panoptic, index)
            if predictions.panoptic
            else None
        )
        return self.postprocessor(
            predictions.mask_logits(index), classes, predicates, frame, segments
        )
