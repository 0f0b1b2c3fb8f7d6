"""What CATQ saves in a checkpoint, and how it takes pretrained tensors."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from psg_blip.modeling.base.weights import ModelWeights
from psg_blip.modeling.blip2.tokenizer import tokenizer_source
from psg_blip.modeling.blip2.weights import is_public
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import State

logger = logging.getLogger(__name__)

OBJECT_DECODER = 1  # the decoders are stacked in the order subject, object, relation


class CatqWeights(ModelWeights):
    """CATQ's answers to the hooks of `ModelWeights`.

    A frozen BLIP-2 that anyone can fetch again is left out of checkpoints. One that came from a
    local file, or is random, is stored.
    """

    class_heads: tuple[str, ...] = ("decoder.class_head.", "panoptic.decoder.class_head.")
    predicate_heads: tuple[str, ...] = (
        "predicate_head.2.",
        "visual_decoder.predicate_head.",
        "criterion.predicate_loss.",
    )

    # These come from `CATQ`.
    blip2: Any
    state_dict: Callable[..., Any]

    @classmethod
    def fetched_parts(cls, cfg: CfgNode) -> dict[str, str]:
        blip2 = cfg.MODEL.BLIP2
        return {"blip2": blip2.WEIGHTS} if blip2.ENABLED and blip2.WEIGHTS else {}

    def prepare_saved_config(self, cfg: CfgNode) -> None:
        if self.blip2 is None:
            return
        blip2 = cfg.MODEL.BLIP2
        blip2.merge_from_other_cfg(CfgNode(self.blip2.shape))
        if not is_public(blip2):
            blip2.TOKENIZER = tokenizer_source(blip2)
            blip2.WEIGHTS = ""
            blip2.VIT_WEIGHTS = ""

    @classmethod
    def check_stored_config(cls, cfg: CfgNode, source: str) -> None:
        blip2 = cfg.MODEL.BLIP2
        named = blip2.VIT_WEIGHTS or blip2.WEIGHTS
        if blip2.ENABLED and named and (blip2.VIT_WEIGHTS or not is_public(blip2)):
            raise PsgError(
                f"{source} names a BLIP-2 that is neither the default nor on the hub: {named}"
            )

    @classmethod
    def use_stored_parts(
        cls, cfg: CfgNode, stored_cfg: CfgNode, stored_parts: Collection[str], resuming: bool
    ) -> None:
        blip2 = cfg.MODEL.BLIP2
        is_gone = resuming and not Path(blip2.WEIGHTS).exists()  # the run's local file
        if "blip2" not in stored_parts or (blip2.WEIGHTS and not is_gone):
            return
        stored = stored_cfg.MODEL.BLIP2.clone()
        blip2.TOKENS = stored.TOKENS
        blip2.VISION = stored.VISION
        blip2.QFORMER = stored.QFORMER
        blip2.TOKENIZER = blip2.TOKENIZER or stored.TOKENIZER
        blip2.WEIGHTS = ""
        blip2.VIT_WEIGHTS = ""

    def adapt_pretrained(self, state: State, cfg: CfgNode) -> State:
        """Copy a Mask2Former's decoder into each of CATQ's. A CATQ's tensors fit as they are."""
        if "shared_positions.weight" in state:
            return state
        wanted = self.state_dict()
        adapted = dict(state)
        for name, tensor in state.items():
            if f"panoptic.{name}" in wanted:
                adapted[f"panoptic.{name}"] = tensor
            if name.startswith("decoder.") and name in wanted:
                num_decoders = len(wanted[name])
                adapted[name] = torch.cat([tensor] * num_decoders)  # (1, ...) to (3, ...)
        if cfg.MODEL.CATQ.SHIFT_OBJECT_SLOTS:
            _shift_object_queries(adapted)
        logger.info("Each decoder starts from the file's decoder")
        return adapted


def _shift_object_queries(state: State) -> None:
    """Without this, each triplet starts with the same segment as its subject and its object."""
    for name in ("decoder.queries", "decoder.positions"):
        if name in state:
            state[name][OBJECT_DECODER] = state[name][OBJECT_DECODER].roll(1, 0)
