"""Hungarian assignment of slots to targets, for all images and layers at once.

B: images   L: supervised layers   E: ends   Q: slots   T: targets, padded   N: points   D: channels
"""

import numpy as np
import torch
from torch import Tensor

from psg_blip.layers.device import to_device


def mask_costs(embeddings: Tensor, features: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Binary cross-entropy and dice, each (B, L, Q, T) and summed over the ends.

    embeddings: (B, L, E, Q, D). features: (B, D, N). masks: (B, E, T, N).
    """
    logits = torch.einsum("bleqd,bdn->belqn", embeddings, features).flatten(2, 3)
    scores, shared = logits.sigmoid(), logits @ masks.mT
    # softplus(x) = max(x, 0) - log(sigmoid(|x|)); the CPU's own takes several times as long.
    softplus = (
        logits.clamp_(min=0).sub_((scores - 0.5).abs_().add_(0.5).log_()).sum(-1, keepdim=True)
    )
    bce = (softplus - shared) / masks.shape[-1]
    dice = 1 - (2 * (scores @ masks.mT) + 1) / (
        scores.sum(-1, keepdim=True) + masks.sum(-1)[:, :, None] + 1
    )
    shape = embeddings.shape[1], embeddings.shape[3]
    return bce.sum(1).unflatten(1, shape), dice.sum(1).unflatten(1, shape)


def assign(costs: Tensor, counts: list[int]) -> Tensor:
    """(B, L, T): each target's slot, or Q for padding and for targets beyond the number of slots.

    costs: (B, L, Q, T). It crosses to the host once. A non-finite cost is let through, to show in the loss.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    batch, layers, slots, targets = costs.shape
    table, chosen = (
        costs.nan_to_num(1e6, 1e6, -1e6).cpu().numpy(),
        np.full((batch, layers, targets), slots),
    )
    for b, layer in np.ndindex(batch, layers):
        slot, target = linear_sum_assignment(table[b, layer, :, : counts[b]])
        chosen[b, layer, target] = slot
    return to_device(chosen, costs.device)
