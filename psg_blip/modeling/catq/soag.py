"""SOAG: the subject and the object tell the relation decoder where to look.

B: images   Q: queries   N: pixels of the feature level that the decoder layer attends to
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.modeling.base.registries import SOAG_REGISTRY, build_part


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
            subject_masks: (B, Q, N) booleans, as the subject decoder predicts them so far.
            object_masks: (B, Q, N), likewise.

        Returns:
            (B, Q, N), True where the relation query may attend.
        """
        return subject_masks | object_masks


class NoSOAG(SOAG):
    """The ablation: a relation query attends everywhere."""

    def forward(self, subject_masks: Tensor, object_masks: Tensor) -> Tensor:
        return torch.ones_like(subject_masks)


def build_soag(cfg: CfgNode) -> nn.Module:
    """The class that MODEL.SOAG.NAME names, unless MODEL.CATQ.SOAG is off."""
    return build_part(SOAG_REGISTRY, cfg) if cfg.MODEL.CATQ.SOAG else NoSOAG(cfg)
