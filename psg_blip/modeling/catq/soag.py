"""SOAG: the subject and the object tell the relation decoder where to look.

The CATQ+ paper calls this "the SOAG module", and does not spell the name out.

B: images   Q: queries   h, w: the size of the feature level that the decoder layer attends to
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.modeling.base.registries import SOAG_REGISTRY, build_part
from psg_blip.utils.errors import PsgError


@SOAG_REGISTRY.register()
class SOAG(nn.Module):
    """A relation query attends within the union of its subject's mask and its object's.

    `TripletDecoder` calls it before each layer, with no gradient. A query whose mask is empty then
    attends everywhere.
    """

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def forward(self, subject_masks: Tensor, object_masks: Tensor) -> Tensor:
        """The relation decoder's attention mask.

        Args:
            subject_masks: (B, Q, h, w) booleans, as the subject decoder predicts them so far.
            object_masks: (B, Q, h, w), likewise.

        Returns:
            (B, Q, h, w), True where the relation query may attend. That is the convention of
            `scaled_dot_product_attention`, and the opposite of the official Mask2Former's.
        """
        return subject_masks | object_masks


class NoSOAG(SOAG):
    """The ablation: a relation query attends everywhere."""

    def forward(self, subject_masks: Tensor, object_masks: Tensor) -> Tensor:
        return torch.ones_like(subject_masks)


def build_soag(cfg: CfgNode) -> nn.Module:
    """The class that MODEL.SOAG.NAME names, unless MODEL.CATQ.SOAG is off."""
    if not cfg.MODEL.CATQ.SOAG:
        return NoSOAG(cfg)
    soag = build_part(SOAG_REGISTRY, cfg)
    if any(parameter.requires_grad for parameter in soag.parameters()):
        raise PsgError(
            f"{cfg.MODEL.SOAG.NAME} has parameters to train, but no gradient passes a boolean mask"
        )
    return soag
