"""CATQ's three decoders: for the subject, the object and the relation. Query i is one triplet.

B: images   Q: queries   h, w: the size of a feature level
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.modeling.mask2former.transformer_decoder import MaskedDecoder

from .soag import build_soag


class TripletDecoder(MaskedDecoder):
    """Three of Mask2Former's decoders, each with its own weights and queries.

    The first two predict a class and a mask. The third has no mask of its own, so SOAG gives it
    one.

    Args:
        soag: makes the relation decoder's attention mask from the other two.
        settings: the arguments of `MaskedDecoder`.
    """

    num_decoders = 3
    num_entities = 2

    @configurable
    def __init__(self, *, soag: nn.Module, **settings: Any) -> None:
        super().__init__(**settings)
        self.soag = soag

    @classmethod
    def from_config(cls, cfg: CfgNode, num_classes: int) -> dict[str, Any]:
        return super().from_config(cfg, num_classes) | {"soag": build_soag(cfg)}

    def masks_of_decoders(self, masks: Tensor) -> Tensor:
        """From the subjects' and the objects' (2, B, Q, h, w) masks to (3, B, Q, h, w)."""
        subject_masks, object_masks = masks
        relation_masks = self.soag(subject_masks, object_masks)
        return torch.stack([subject_masks, object_masks, relation_masks])
