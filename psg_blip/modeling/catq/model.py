"""CATQ (Xu, Chen and Yanai, 2023) and, with BLIP-2, CATQ+ (Xu and Yanai).

B: images   L: supervised layers (10 in training, 1 in inference)
Q: queries   D: channels   P: predicates
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.mask_resizing import Frame
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.registries import (
    CONTEXT_FUSION_REGISTRY,
    RELATION_HEAD_REGISTRY,
    build_part,
)
from psg_blip.modeling.blip2.model import Blip2
from psg_blip.modeling.blip2.weights import build_blip2
from psg_blip.modeling.mask2former.criterion import Criterion
from psg_blip.modeling.mask2former.mask_model import MaskModel
from psg_blip.modeling.mask2former.predictions import Predictions
from psg_blip.structures import SceneGraph

from . import config, relation_head  # noqa: F401 (it registers the default head)
from .context_fusion import Context
from .panoptic_branch import PanopticBranch
from .postprocess import TripletPostprocessor
from .relation_visual_decoder import RelationVisualDecoder
from .text_guidance import TextGuidance
from .triplet_decoder import TripletDecoder
from .weights import CatqWeights


@META_ARCH_REGISTRY.register()
class CATQ(CatqWeights, MaskModel):
    """Each query predicts one triplet: a subject, a predicate and an object, with two masks.

    `predict` is the paper's figure. It is reached by these calls:

        training:   BaseModel.forward → MaskModel.losses → predict, criterion_losses
        inference:  BaseModel.forward → MaskModel.infer → predict, postprocess

    Args:
        fusion: the Context Fusion Block.
        predicate_head: the relation head.
        postprocessor: makes a graph from the queries.
        blip2: frozen. With it the model is CATQ+.
        visual_decoder: the Relation Visual Decoder, which goes with BLIP-2.
        guidance: text guidance, which needs both.
        panoptic: a fourth decoder, which finds all the segments (MODEL.CATQ.GROUNDED).
        always_amp: whether training and evaluation both run in mixed precision.
        parts: the arguments of `MaskModel`.
    """

    config_keys = config.CATQ_KEYS

    @configurable
    def __init__(
        self,
        *,
        fusion: nn.Module,
        predicate_head: nn.Module,
        postprocessor: TripletPostprocessor,
        blip2: Blip2 | None = None,
        visual_decoder: RelationVisualDecoder | None = None,
        guidance: TextGuidance | None = None,
        panoptic: PanopticBranch | None = None,
        always_amp: bool = False,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        # It ties query i of the three decoders together. From zero, it changes no pretrained mask.
        zeros = torch.zeros_like(self.decoder.queries[0])
        self.shared_positions = nn.Embedding.from_pretrained(zeros, freeze=False)
        self.predicate_head = predicate_head
        self.fusion = fusion
        self.panoptic = panoptic
        self.blip2 = blip2
        self.visual_decoder = visual_decoder
        self.guidance = guidance
        self.postprocessor = postprocessor
        self.always_amp = always_amp

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        parts = cls.encoder_parts(cfg)
        vocabulary = parts["vocabulary"]
        num_classes = len(vocabulary.classes)
        num_predicates = len(vocabulary.predicates)

        parts["decoder"] = TripletDecoder(cfg, num_classes)
        parts["criterion"] = Criterion(cfg, num_predicates)
        parts["fusion"] = build_part(CONTEXT_FUSION_REGISTRY, cfg)
        parts["postprocessor"] = TripletPostprocessor.from_config(cfg, vocabulary)
        if cfg.MODEL.CATQ.GROUNDED:
            parts["panoptic"] = PanopticBranch(cfg, num_classes)
        if cfg.MODEL.BLIP2.ENABLED:
            is_guided = cfg.MODEL.CATQ.GUIDANCE != "none"
            blip2 = build_blip2(cfg.MODEL.BLIP2, needs_text=is_guided)
            parts["blip2"] = blip2
            parts["visual_decoder"] = RelationVisualDecoder(cfg, blip2, num_predicates)
            parts["guidance"] = TextGuidance.from_config(cfg, blip2) if is_guided else None
        parts["predicate_head"] = build_part(RELATION_HEAD_REGISTRY, cfg, num_predicates)
        parts["always_amp"] = cfg.SOLVER.AMP.ENABLED and cfg.TEST.AMP
        return parts

    def predict(
        self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()
    ) -> tuple[Predictions, dict[str, Tensor]]:
        """The paper's figure. See `MaskModel.predict` for the arguments."""
        # Mask2Former's backbone and pixel decoder.
        levels, mask_features = self.encode(images)

        # The subject, object and relation decoders. SOAG masks the relation decoder's attention.
        per_layer = self.decoder(levels, mask_features, self.shared_positions.weight)

        # The Context Fusion Block, on the last layer's (3, B, Q, D) queries.
        per_layer[-1] = self.fusion(per_layer[-1])

        # The subjects' and the objects' classes and masks.
        predictions, queries = self.decoder.forward_heads(per_layer, mask_features)
        context = Context(*queries)
        predictions.levels = levels
        # Only the predicate may reject a query, so Mask2Former's "no object" logit plays no part.
        predictions.class_logits = predictions.class_logits[..., :-1]

        # Frozen BLIP-2, and the predicates.
        patches = image_tokens = None
        if self.blip2 is not None:
            patches = self.blip2.patch_features(self.blip2.preprocess(images))
            image_tokens = self.blip2.query(patches)
        predictions.predicate_logits = self.classify_predicates(context, image_tokens)

        # Text guidance, in training only.
        losses = {}
        if graphs and self.guidance and self.visual_decoder and patches is not None:
            projected = self.visual_decoder.project(context.last_layer().relation)
            losses["loss_guidance"] = self.guidance(projected, patches, graphs)

        if self.panoptic is not None:
            predictions.panoptic = self.panoptic(levels, mask_features)
        return predictions, losses

    def classify_predicates(self, context: Context, image_tokens: Tensor | None) -> Tensor:
        """The relation head's (B, L, Q, P + 1) logits.

        At the last layer, those of the Relation Visual Decoder are added.
        """
        logits = self.predicate_head(context, image_tokens).float()
        if self.visual_decoder is None:
            return logits
        visual_logits = self.visual_decoder(context.last_layer(), image_tokens)
        return torch.cat([logits[:, :-1], logits[:, -1:] + visual_logits[:, None]], dim=1)

    def criterion_losses(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        losses = super().criterion_losses(predictions, batch, counts)
        if self.panoptic is not None and predictions.panoptic is not None:
            losses |= self.panoptic.losses(predictions.panoptic, batch, counts)
        return losses

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        assert predictions.predicate_logits is not None and self.predicate_loss is not None
        class_probs = predictions.class_logits[index, -1].flatten(0, 1).softmax(-1)
        predicate_probs = self.predicate_loss.probabilities(predictions.predicate_logits[index, -1])
        segments = None
        if predictions.panoptic is not None:
            segments = self.postprocessor.segmenter.candidates(predictions.panoptic, index)
        return self.postprocessor(
            predictions.mask_logits(index),
            class_probs.cpu().numpy(),
            predicate_probs.cpu().numpy(),
            frame,
            segments,
        )

    def prepare_training(self) -> None:
        """Load the tokenizer now, so that a machine that lacks it stops before the first step."""
        if self.guidance is not None:
            self.guidance.tokenize("")
        if self.blip2 is not None and self.always_amp:
            self.blip2.store_in_bf16()
