"""A logistic loss for each predicate, so that a source can leave some of them unknown."""

import torch.nn.functional as F
from torch import Tensor

from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss

# Annotators list only some of the relations that hold, so the odds of a true one are higher.
TRUE_PER_LISTED = 3


class PartialLabelLoss(CrossEntropyLoss):
    """Each logit says whether its predicate is listed for the pair. A pair may have several."""

    def forward(self, logits: Tensor, labels: Tensor, is_known: Tensor | None = None) -> Tensor:
        """The summed loss of the known entries.

        Args:
            logits: (…, E, P).
            labels: (E, P) bool.
            is_known: (E, P) bool. A listed predicate always counts.
        """
        weights = None if is_known is None else (is_known | labels).float()
        targets = labels.float().expand_as(logits)
        return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")

    def probabilities(self, logits: Tensor) -> Tensor:
        """From (E, P) logits to probabilities, with logit adjustment if it is set.

        A predicate that training never showed gets 0.
        A hit is worth 1 to recall, and (the mean count / its predicate's count) to mean recall.
        The odds are multiplied by a mix of the two, in which the latter has the share τ.
        """
        rarity = self.counts.float().mean() / self.counts.clamp(min=1)
        hit_value = 1 - self.adjustment + self.adjustment * rarity
        probs = (logits + (TRUE_PER_LISTED * hit_value).log()).sigmoid()
        return probs * (self.counts > 0)
