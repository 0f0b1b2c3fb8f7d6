"""CATQ (Xu, Chen and Yanai, 2023) and, with BLIP-2, CATQ+ (Xu and Yanai). Each slot predicts one triplet."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..errors import PsgError
from ..structures import SceneGraph
from .blip2 import Blip2
from .blip2_weights import build_blip2, tokenizer_source
from .fusion import ContextFusion
from .guidance import TextGuidance
from .mask_model import MaskModel
from .panoptic import Frame
from .targets import Predictions
from .triplets import TripletPostprocessor
from .visual_decoder import RelationVisualDecoder

GUIDANCE_MODES = ("visual_text", "text", "none")


@META_ARCH_REGISTRY.register()
class CATQ(MaskModel):
    @configurable
    def __init__(
        self,
        *,
        fusion: nn.Module,
        postprocessor: TripletPostprocessor,
        blip2: Blip2 | None = None,
        visual_decoder: RelationVisualDecoder | None = None,
        guidance: TextGuidance | None = None,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        _, slots, dim = self.decoder.queries.shape
        self.shared_positions = nn.Embedding.from_pretrained(torch.zeros(slots, dim), freeze=False)
        self.predicate_head = nn.Sequential(
            nn.Linear(3 * dim, dim), nn.ReLU(), nn.Linear(dim, len(self.vocabulary.predicates) + 1)
        )
        self.fusion, self.postprocessor = fusion, postprocessor
        self.blip2, self.visual_decoder, self.guidance = blip2, visual_decoder, guidance

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        model, own, parts = cfg.MODEL, cfg.MODEL.CATQ, cls.shared_parts(cfg, triplets=True)
        parts["fusion"] = nn.Sequential(
            *(ContextFusion(model.DIM, model.DECODER.HEADS, model.DECODER.FFN_DIM) for _ in range(own.FUSION_LAYERS))
        )
        parts["postprocessor"] = TripletPostprocessor(
            vocabulary=parts["vocabulary"],
            relation_threshold=model.INFERENCE.RELATION_THRESHOLD,
            overlap_threshold=model.INFERENCE.OVERLAP_THRESHOLD,
            predicates_per_slot=model.INFERENCE.PREDICATES_PER_SLOT,
        )
        if not model.BLIP2.ENABLED:
            return parts
        if own.GUIDANCE not in GUIDANCE_MODES:
            raise PsgError(f"MODEL.CATQ.GUIDANCE must be one of {', '.join(GUIDANCE_MODES)}, not {own.GUIDANCE!r}")
        guided = own.GUIDANCE != "none"
        parts["blip2"] = blip2 = build_blip2(model.BLIP2, needs_text=guided)
        parts["visual_decoder"] = RelationVisualDecoder(
            prompt=own.PROMPT,
            guided=guided,
            dim=model.DIM,
            width=blip2.width,
            heads=blip2.qformer.config.num_attention_heads,
            layers=own.VISUAL_LAYERS,
            outputs=len(parts["vocabulary"].predicates) + 1,
        )
        if guided:
            parts["guidance"] = TextGuidance(
                with_image=own.GUIDANCE == "visual_text",
                weight=own.GUIDANCE_WEIGHT,
                tokenizer=tokenizer_source(model.BLIP2),
            )
        return parts

    def predict(self, images: list[Tensor], graphs: Sequence[SceneGraph] = ()) -> tuple[Predictions, dict[str, Tensor]]:
        levels, mask_features = self.encode(images)
        *earlier, last = self.decoder(levels, mask_features, self.shared_positions.weight)
        predictions, states = self.read_states([*earlier, self.fusion(last)], mask_features)
        # Which end is the subject cannot be told from SOAG's union, so the head reads all three tokens.
        logits, losses = self.predicate_head(states.movedim(0, -2).flatten(-2)).float(), {}
        if self.blip2 is not None and self.visual_decoder is not None:
            context, patches = states[:, :, -1], self.blip2.patch_features(self.blip2.preprocess(images))
            visual = self.visual_decoder(context, self.blip2.query(patches))
            logits = torch.cat([logits[:, :-1], logits[:, -1:] + visual[:, None]], dim=1)
            if graphs and self.guidance is not None:
                lifted = self.visual_decoder.lift(context[2])
                losses["loss_guidance"] = self.guidance(self.blip2, patches, graphs, lifted)
        # The predicate head alone rejects a slot, so Mask2Former's "no object" logit plays no part.
        predictions.class_logits, predictions.predicate_logits = predictions.class_logits[..., :-1], logits
        return predictions, losses

    def postprocess(self, predictions: Predictions, index: int, frame: Frame) -> SceneGraph:
        assert predictions.predicate_logits is not None and self.criterion.predicate_loss is not None
        classes = predictions.class_logits[index, -1].flatten(0, 1).softmax(-1)
        predicates = self.criterion.predicate_loss.log_probabilities(predictions.predicate_logits[index, -1]).exp()
        return self.postprocessor(
            predictions.mask_logits(index), classes.cpu().numpy(), predicates.cpu().numpy(), frame
        )
