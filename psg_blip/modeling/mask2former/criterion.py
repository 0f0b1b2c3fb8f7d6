"""The set losses of Mask2Former and of CATQ, at every decoder layer.

B: images   L: supervised layers   E: entities   Q: queries   T: targets, padded   N: points
D: channels
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.casting import full_precision
from psg_blip.layers.device import chunked
from psg_blip.layers.point_sampling import sample_points
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.predicate_loss import (
    CrossEntropyLoss,
    build_predicate_loss,
    cross_entropy,
)
from psg_blip.modeling.base.registries import MATCHER_REGISTRY, build_part

from .predictions import Predictions
from .targets import Targets, build_targets

LOGITS_AT_ONCE = 2**20  # on a CPU


class Criterion(nn.Module):
    """Matches the queries to the targets, and gives the losses.

    From a config it is built as `Criterion(cfg, num_predicates)`, with None for Mask2Former.

    Args:
        matcher: assigns queries to targets.
        predicate_loss: with it the targets are triplets, and without it they are segments.
        num_queries: Q.
        weights: of the losses "class", "bce", "dice" and "predicate".
        empty_weight: of an unmatched query's loss for "no object" or "no relation".
        num_points: at which each mask's losses are computed.
        uncertain_share: of those points, the share that are chosen where the mask is least certain.
        oversample: the uncertain points are chosen among this many times `num_points`.
    """

    @configurable
    def __init__(
        self,
        *,
        matcher: nn.Module,
        predicate_loss: CrossEntropyLoss | None,
        num_queries: int,
        weights: dict[str, float],
        empty_weight: float,
        num_points: int,
        uncertain_share: float,
        oversample: float,
    ) -> None:
        super().__init__()
        self.matcher = matcher
        self.predicate_loss = predicate_loss
        self.num_queries = num_queries
        self.weights = weights
        self.empty_weight = empty_weight
        self.num_uncertain = int(uncertain_share * num_points)
        self.num_candidates = max(int(oversample * num_points), self.num_uncertain)
        self.num_uniform = num_points - self.num_uncertain

    @classmethod
    def from_config(cls, cfg: CfgNode, num_predicates: int | None) -> dict[str, Any]:
        loss = cfg.MODEL.LOSS
        predicate_loss = None
        empty_weight = loss.NO_OBJECT_WEIGHT
        if num_predicates is not None:
            predicate_loss = build_predicate_loss(cfg, num_predicates)
            empty_weight = loss.NO_RELATION_WEIGHT
        return {
            "matcher": build_part(MATCHER_REGISTRY, cfg),
            "predicate_loss": predicate_loss,
            "num_queries": cfg.MODEL.DECODER.SLOTS,
            "weights": {
                "class": loss.CLASS_WEIGHT,
                "bce": loss.BCE_WEIGHT,
                "dice": loss.DICE_WEIGHT,
                "predicate": loss.PREDICATE_WEIGHT,
            },
            "empty_weight": empty_weight,
            "num_points": loss.POINTS,
            "uncertain_share": loss.UNCERTAIN_SHARE,
            "oversample": loss.OVERSAMPLE,
        }

    def forward(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """The weighted losses, in fp32, each summed over the layers and the entities.

        Args:
            predictions: of every supervised layer.
            batch: each sample has its true "graph", and a "seed" for its points.
            counts: of the whole optimiser step.

        Returns:
            "loss_class", "loss_bce", "loss_dice" and, for triplets, "loss_predicate".
        """
        graphs = [sample["graph"] for sample in batch]
        seeds = [sample["seed"] for sample in batch]
        triplets = self.predicate_loss is not None
        num_targets = counts.triplets if triplets else counts.segments
        mask_features = predictions.mask_features

        with full_precision(mask_features.device):
            # An image's masks share one draw of points, so the features are sampled only once.
            num_points = self.num_candidates + self.num_uniform
            targets = build_targets(graphs, seeds, triplets, num_points, mask_features)
            point_features = sample_points(mask_features.float(), targets.points)
            matches = self.match(predictions, point_features, targets)
            losses = self._label_losses(predictions, targets, matches, num_targets, counts.images)
            losses |= self._mask_losses(predictions, point_features, targets, matches, num_targets)
        return {f"loss_{name}": self.weights[name] * loss for name, loss in losses.items()}

    @torch.no_grad()
    def match(self, predictions: Predictions, point_features: Tensor, targets: Targets) -> Tensor:
        """(B, L, T): each target's query, or Q if it has none. `point_features` is (B, D, N)."""
        predicate_probs = None
        if self.predicate_loss is not None and predictions.predicate_logits is not None:
            log_probs = self.predicate_loss.log_probabilities(predictions.predicate_logits)
            predicate_probs = log_probs.exp()
        return self.matcher(predictions, targets, point_features, predicate_probs)

    def _label_losses(
        self,
        predictions: Predictions,
        targets: Targets,
        matches: Tensor,
        num_targets: Tensor,
        num_images: Tensor,
    ) -> dict[str, Tensor]:
        """One head alone may reject a query, and so learns from all the queries.

        That is the predicate head if there is one, and otherwise the class head.
        """
        num_unmatched = num_images * self.num_queries - num_targets
        total_weight = num_targets + self.empty_weight * num_unmatched
        if self.predicate_loss is None or predictions.predicate_logits is None:
            logits = predictions.class_logits[:, :, 0]
            loss = self._sum_over_queries(cross_entropy, logits, targets.labels[:, 0], matches)
            return {"class": loss / total_weight}

        logits = self._of_matched_queries(predictions.class_logits, matches)
        class_losses = cross_entropy(logits, targets.labels[:, None].expand(logits.shape[:-1]))
        predicate_loss = self._sum_over_queries(
            self.predicate_loss, predictions.predicate_logits, targets.predicates, matches
        )
        return {
            "class": self._sum_over_targets(class_losses, matches) / num_targets,
            "predicate": predicate_loss / total_weight,
        }

    def _mask_losses(
        self,
        predictions: Predictions,
        point_features: Tensor,
        targets: Targets,
        matches: Tensor,
        num_targets: Tensor,
    ) -> dict[str, Tensor]:
        batch_size, num_layers, max_targets = matches.shape
        true_masks = targets.masks[:, None].expand(-1, num_layers, -1, -1, -1)
        if max_targets > self.num_queries:  # keep only the targets that have a query
            matches, kept = matches.topk(self.num_queries, largest=False)
            images = torch.arange(batch_size, device=matches.device)[:, None, None]
            true_masks = targets.masks.transpose(1, 2)[images, kept].transpose(2, 3)

        embeddings = self._of_matched_queries(predictions.mask_embeddings, matches)
        logits = torch.einsum("bletd,bdn->bletn", embeddings, point_features)
        layers_at_once = max(1, LOGITS_AT_ONCE // logits[:, 0].numel())
        bce, dice = chunked(self._bce_and_dice, layers_at_once, true_masks, logits).unbind(-1)
        return {
            "bce": self._sum_over_targets(bce, matches) / num_targets,
            "dice": self._sum_over_targets(dice, matches) / num_targets,
        }

    def _bce_and_dice(self, true_masks: Tensor, logits: Tensor) -> Tensor:
        """From two of (B, L, E, T, N) to (B, L, E, T, 2)."""
        if self.num_uncertain:
            chosen = self._choose_points(logits)
            logits = logits.gather(-1, chosen)
            true_masks = true_masks.gather(-1, chosen)
        bce = F.binary_cross_entropy_with_logits(logits, true_masks, reduction="none").mean(-1)
        probs = logits.sigmoid()
        overlap = (probs * true_masks).sum(-1)
        dice = 1 - (2 * overlap + 1) / (probs.sum(-1) + true_masks.sum(-1) + 1)
        return torch.stack([bce, dice], -1)

    def _choose_points(self, logits: Tensor) -> Tensor:
        """PointRend's sampling: each mask's least certain candidates, and the uniform points."""
        certainty = logits[..., : self.num_candidates].detach().abs()
        uncertain = certainty.topk(self.num_uncertain, largest=False, sorted=False).indices
        uniform = torch.arange(self.num_candidates, logits.shape[-1], device=logits.device)
        return torch.cat([uncertain, uniform.expand(*logits.shape[:-1], -1)], dim=-1)

    def _of_matched_queries(self, per_query: Tensor, matches: Tensor) -> Tensor:
        """From (B, L, E, Q, ·) to (B, L, E, T, ·). A target that has no query borrows the last."""
        queries = matches.clamp(max=self.num_queries - 1)
        return per_query.take_along_dim(queries[:, :, None, :, None], dim=3)

    def _sum_over_targets(self, losses: Tensor, matches: Tensor) -> Tensor:
        """The sum of (B, L, E, T) losses, over the targets that have a query."""
        return (losses * (matches < self.num_queries)[:, :, None]).sum()

    def _sum_over_queries(
        self, loss: Callable[..., Tensor], logits: Tensor, labels: Tensor, matches: Tensor
    ) -> Tensor:
        """The weighted loss of (B, L, Q, ·) logits, given the targets' (B, T) labels.

        An unmatched query takes the last label, "no object" or "no relation".
        """
        empty = logits.shape[-1] - 1
        query_labels = matches.new_full((*matches.shape[:2], self.num_queries + 1), empty)
        query_labels = query_labels.scatter(2, matches, labels[:, None].expand_as(matches))
        query_labels = query_labels[..., :-1]  # the last took the targets that have no query
        weights = torch.where(query_labels == empty, self.empty_weight, 1)
        return (loss(logits, query_labels) * weights).sum()
