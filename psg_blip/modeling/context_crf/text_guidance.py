"""Training-only text guidance, after CATQ+, with SigLIP in the place of BLIP-2."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from psg_blip.modeling.pretrained.siglip import EMBEDDING_DIM, Siglip

from .appearance import shared_appearance


class TextGuidance(nn.Module):
    """Draws a related pair's features towards SigLIP's embedding of its triplet as a sentence.

    Args:
        rank: the width of a pair's features.
        weight: of this loss.
    """

    def __init__(self, rank: int, weight: float) -> None:
        super().__init__()
        self.proj = nn.Linear(rank, EMBEDDING_DIM)
        self.weight = weight

    def forward(self, features: Tensor, sentences: Sequence[str]) -> Tensor:
        """The summed cosine distances of (members, T, rank) features from their T sentences."""
        predicted = self.proj(features)
        if not sentences:
            return predicted.sum()  # zero, yet every parameter gets a gradient
        targets = torch.stack([_embedding(sentence, features.device) for sentence in sentences])
        return self.weight * (1 - F.cosine_similarity(predicted, targets, dim=-1)).mean(0).sum()


@cache
def _embedding(sentence: str, device: torch.device) -> Tensor:
    siglip = shared_appearance("siglip", device).encoder
    assert isinstance(siglip, Siglip)
    return siglip.embed_texts([sentence])[0]
