"""The Hungarian assignment of queries to targets, for all images and layers at once.

B: images   L: supervised layers   E: entities   Q: queries   T: targets, padded   N: points
D: channels   P: predicates
"""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers.device import chunked, to_device
from psg_blip.modeling.base.registries import MATCHER_REGISTRY

from .predictions import Predictions
from .targets import Targets

LOGITS_AT_ONCE = 2**20  # on a CPU


@MATCHER_REGISTRY.register()
class HungarianMatcher(nn.Module):
    """Gives each target the query that costs least in all. Each layer has its own assignment.

    Args:
        class_weight: of the cost of each entity's class.
        bce_weight: of each mask's binary cross-entropy.
        dice_weight: of each mask's dice loss.
        predicate_weight: of the cost of a triplet's predicate.
        num_points: how many of the targets' points the masks are compared at.
    """

    @configurable
    def __init__(
        self,
        *,
        class_weight: float,
        bce_weight: float,
        dice_weight: float,
        predicate_weight: float,
        num_points: int,
    ) -> None:
        super().__init__()
        self.class_weight = class_weight
        self.bce_weight = bce_weight
        self.dice_weight = dice_weight
        self.predicate_weight = predicate_weight
        self.num_points = num_points

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        loss = cfg.MODEL.LOSS
        return {
            "class_weight": loss.CLASS_WEIGHT,
            "bce_weight": loss.BCE_WEIGHT,
            "dice_weight": loss.DICE_WEIGHT,
            "predicate_weight": loss.PREDICATE_WEIGHT,
            "num_points": loss.POINTS,
        }

    def forward(
        self,
        predictions: Predictions,
        targets: Targets,
        point_features: Tensor,
        predicate_probs: Tensor | None,
    ) -> Tensor:
        """Match. No gradient is recorded.

        Args:
            predictions: of every supervised layer.
            targets: the truth.
            point_features: (B, D, N), the mask features at the targets' points.
            predicate_probs: (B, L, Q, P + 1), or None if the targets are segments.

        Returns:
            (B, L, T): each target's query, or Q if it has none.
        """
        costs = self.costs(predictions, targets, point_features, predicate_probs)
        return assign(costs, targets.counts)

    def costs(
        self,
        predictions: Predictions,
        targets: Targets,
        point_features: Tensor,
        predicate_probs: Tensor | None,
    ) -> Tensor:
        """(B, L, Q, T): the cost of each query for each target. It takes what `forward` does."""
        features = point_features[..., : self.num_points]
        true_masks = targets.masks[..., : self.num_points]

        def weighted_mask_costs(embeddings: Tensor) -> Tensor:
            bce, dice = mask_costs(embeddings, features, true_masks)
            return self.bce_weight * bce + self.dice_weight * dice

        num_queries = predictions.mask_embeddings.shape[3]
        layers_at_once = max(1, LOGITS_AT_ONCE // (num_queries * self.num_points))
        costs = chunked(weighted_mask_costs, layers_at_once, predictions.mask_embeddings)

        class_probs = predictions.class_logits.softmax(-1)
        true_class_probs = class_probs.take_along_dim(targets.labels[:, None, :, None], dim=-1)
        costs -= self.class_weight * true_class_probs.sum(2)

        if predicate_probs is not None:
            true_predicates = targets.predicates[:, None, None]
            costs -= self.predicate_weight * predicate_probs.take_along_dim(true_predicates, dim=-1)
        return costs


def mask_costs(embeddings: Tensor, features: Tensor, true_masks: Tensor) -> tuple[Tensor, Tensor]:
    """The mask losses of every query against every target, summed over the entities.

    Args:
        embeddings: (B, L, E, Q, D).
        features: (B, D, N).
        true_masks: (B, E, T, N).

    Returns:
        The binary cross-entropy and the dice loss, each (B, L, Q, T).
    """
    _, num_layers, _, num_queries, _ = embeddings.shape
    logits = torch.einsum("bleqd,bdn->belqn", embeddings, features).flatten(2, 3)
    probs = logits.sigmoid()

    # BCE(x, y) = softplus(x) - x y. As softplus(x) = max(x, 0) - log(sigmoid(|x|)), it needs no
    # second exponential.
    logits_inside = logits @ true_masks.mT
    log_confidence = (probs - 0.5).abs_().add_(0.5).log_()
    softplus = logits.clamp_(min=0).sub_(log_confidence).sum(-1, keepdim=True)
    bce = (softplus - logits_inside) / true_masks.shape[-1]

    overlap = probs @ true_masks.mT
    areas = probs.sum(-1, keepdim=True) + true_masks.sum(-1)[:, :, None]
    dice = 1 - (2 * overlap + 1) / (areas + 1)

    shape = num_layers, num_queries
    return bce.sum(1).unflatten(1, shape), dice.sum(1).unflatten(1, shape)


def assign(costs: Tensor, counts: list[int]) -> Tensor:
    """Solve each image's and each layer's assignment. The costs cross to the host once.

    Args:
        costs: (B, L, Q, T). A cost that is not finite is let through, to show in the loss.
        counts: the real targets of each image.

    Returns:
        (B, L, T): each target's query. It is Q for padding, and for targets that get no query.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    batch_size, num_layers, num_queries, num_targets = costs.shape
    host_costs = costs.nan_to_num(1e6, 1e6, -1e6).cpu().numpy()
    matches = np.full((batch_size, num_layers, num_targets), num_queries)
    for image, layer in np.ndindex(batch_size, num_layers):
        queries, targets = linear_sum_assignment(host_costs[image, layer, :, : counts[image]])
        matches[image, layer, targets] = queries
    return to_device(matches, costs.device)
