"""What a decoder predicts.

B: images   L: supervised layers (only the last in inference)   Q: queries   D: channels
E: entities of a query: one segment in Mask2Former; the subject and the object in CATQ
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass
class Predictions:
    """Masks stay factorised: a mask's logits are its embedding times the mask features."""

    class_logits: Tensor  # (B, L, E, Q, classes), and in Mask2Former one more for "no object"
    mask_embeddings: Tensor  # (B, L, E, Q, D)
    mask_features: Tensor  # (B, D, H / 4, W / 4)
    predicate_logits: Tensor | None = None  # (B, L, Q, predicates + 1); the last is "no relation"
    panoptic: "Predictions | None" = None  # a grounded CATQ's, from its fourth decoder
    levels: Sequence[Tensor] = ()  # the pixel decoder's, at strides 32, 16 and 8

    def tensors(self) -> list[Tensor]:
        """All the predicted tensors."""
        tensors = [self.class_logits, self.mask_embeddings, self.mask_features]
        if self.predicate_logits is not None:
            tensors.append(self.predicate_logits)
        if self.panoptic is not None:
            tensors += self.panoptic.tensors()
        return tensors

    def mask_logits(self, image: int, rows: np.ndarray | slice = slice(None)) -> Tensor:
        """One image's (E × Q, H / 4, W / 4) masks from the last layer, or these rows of them."""
        embeddings = self.mask_embeddings[image, -1].flatten(0, 1)[rows]
        return torch.einsum("qd,dhw->qhw", embeddings, self.mask_features[image].float())
