"""The set losses of Mask2Former and of CATQ, at every decoder layer.

B: images   L: supervised layers   E: ends   Q: slots   T: targets, padded   N: points   D: channels
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.device import chunked
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.predicate_loss import (
    CrossEntropyLoss,
    build_predicate_loss,
    cross_entropy,
)

from .matcher import assign, mask_costs
from .targets import Predictions, Targets, build_targets, sample_points

LOGITS_AT_ONCE = 2**20


class Criterion(nn.Module):
    """Slots are matched to triplets if there is a `predicate_loss`, and to segments otherwise."""

    @configurable
    def __init__(
        self,
        *,
        predicate_loss: CrossEntropyLoss | None,
        slots: int,
        weights: dict[str, float],
        empty_weight: float,
        points: int,
        uncertain_share: float,
        oversample: float,
    ) -> None:
        super().__init__()
        self.predicate_loss, self.triplets = predicate_loss, predicate_loss is not None
        self.slots, self.weights, self.empty_weight = slots, weights, empty_weight
        self.points, self.uncertain = points, int(uncertain_share * points)
        self.candidates = max(int(oversample * points), self.uncertain)

    @classmethod
    def from_config(cls, cfg: CfgNode, predicates: int | None) -> dict[str, Any]:
        own, loss = (
            cfg.MODEL.LOSS,
            None if predicates is None else build_predicate_loss(cfg, predicates),
        )
        return {
            "predicate_loss": loss,
            "slots": cfg.MODEL.DECODER.SLOTS,
            "weights": {
                name: own[f"{name.upper()}_WEIGHT"]
                for name in ("class", "bce", "dice", "predicate")
            },
            "empty_weight": own.NO_OBJECT_WEIGHT if loss is None else own.NO_RELATION_WEIGHT,
            "points": own.POINTS,
            "uncertain_share": own.UNCERTAIN_SHARE,
            "oversample": own.OVERSAMPLE,
        }

    def forward(
        self, predictions: Predictions, batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """Weighted losses, each summed over layers and ends. Each sample has a "graph" and a "seed"."""
        graphs, seeds = ([sample[key] for sample in batch] for key in ("graph", "seed"))
        # An image's masks share one draw of points, so features and truth are sampled once for everything below.
        points = self.candidates + self.points - self.uncertain
        with torch.autocast(predictions.mask_features.device.type, enabled=False):
            targets = build_targets(graphs, seeds, self.triplets, points, predictions.mask_features)
            features = sample_points(predictions.mask_features.float(), targets.points)
            slots = self.match(predictions, features, targets)
            losses = self._label_losses(predictions, targets, slots, counts)
            losses |= self._mask_losses(predictions, features, targets, slots, counts)
        return {f"loss_{name}": self.weights[name] * loss for name, loss in losses.items()}

    @torch.no_grad()
    def match(self, predictions: Predictions, features: Tensor, targets: Targets) -> Tensor:
        """(B, L, T): each target's slot, or Q where it has none."""
        points, truth = features[..., : self.points], targets.masks[..., : self.points]

        def masks_cost(embeddings: Tensor) -> Tensor:
            bce, dice = mask_costs(embeddings, points, truth)
            return self.weights["bce"] * bce + self.weights["dice"] * dice

        classes = predictions.class_logits.softmax(-1).take_along_dim(
            targets.labels[:, None, :, None], dim=-1
        )
        costs = chunked(
            masks_cost,
            max(1, LOGITS_AT_ONCE // (self.slots * self.points)),
            predictions.mask_embeddings,
        )
        costs -= self.weights["class"] * classes.sum(2)
        if self.predicate_loss is not None and predictions.predicate_logits is not None:
            predicates = self.predicate_loss.log_probabilities(predictions.predicate_logits).exp()
            costs -= self.weights["predicate"] * predicates.take_along_dim(
                targets.predicates[:, None, None], dim=-1
            )
        return assign(costs, targets.counts)

    def _label_losses(
        self, predictions: Predictions, targets: Targets, slots: Tensor, counts: StepCounts
    ) -> dict[str, Tensor]:
        # One head alone may reject a slot, and so is trained on all slots: the predicate's, where there is one.
        if self.predicate_loss is None or predictions.predicate_logits is None:
            logits, labels = predictions.class_logits[:, :, 0], targets.labels[:, 0]
            return {"class": self._all_slots_loss(cross_entropy, logits, labels, slots, counts)}
        logits = self._matched(predictions.class_logits, slots)
        losses = cross_entropy(logits, targets.labels[:, None].expand(logits.shape[:-1]))
        return {
            "class": self._mean_over_targets(losses, slots, counts),
            "predicate": self._all_slots_loss(
                self.predicate_loss, predictions.predicate_logits, targets.predicates, slots, counts
            ),
        }

    def _all_slots_loss(
        self,
        loss: Callable[..., Tensor],
        logits: Tensor,
        labels: Tensor,
        slots: Tensor,
        counts: StepCounts,
    ) -> Tensor:
        """A weighted mean over slots; unmatched ones take the last label. logits: (B, L, Q, ·). labels: (B, T)."""
        empty = logits.shape[-1] - 1
        wanted = slots.new_full((*slots.shape[:2], self.slots + 1), empty)
        wanted = wanted.scatter(2, slots, labels[:, None].expand_as(slots))[..., :-1]
        matched = self._total(counts)
        total_weight = matched + self.empty_weight * (counts.images * self.slots - matched)
        return (
            loss(logits, wanted) * torch.where(wanted == empty, self.empty_weight, 1)
        ).sum() / total_weight

    def _mask_losses(
        self,
        predictions: Predictions,
        features: Tensor,
        targets: Targets,
        slots: Tensor,
        counts: StepCounts,
    ) -> dict[str, Tensor]:
        truth = targets.masks[:, None].expand(-1, slots.shape[1], -1, -1, -1)
        if slots.shape[2] > self.slots:  # only the targets that got a slot have a loss
            slots, matched = slots.topk(self.slots, largest=False)
            images = torch.arange(len(slots), device=slots.device)[:, None, None]
            truth = targets.masks.transpose(1, 2)[images, matched].transpose(2, 3)
        logits = torch.einsum(
            "bletd,bdn->bletn", self._matched(predictions.mask_embeddings, slots), features
        )
        layers = max(1, LOGITS_AT_ONCE // logits[:, 0].numel())
        bce, dice = chunked(self._at_points, layers, truth, logits).unbind(-1)
        return {
            "bce": self._mean_over_targets(bce, slots, counts),
            "dice": self._mean_over_targets(dice, slots, counts),
        }

    def _at_points(self, truth: Tensor, logits: Tensor) -> Tensor:
        """(B, L, E, T, N) to (B, L, E, T, 2): binary cross-entropy and dice."""
        if self.uncertain:
            doubtful = (
                logits[..., : self.candidates]
                .detach()
                .abs()
                .topk(self.uncertain, largest=False, sorted=False)
            )
            rest = torch.arange(self.candidates, logits.shape[-1], device=logits.device).expand(
                *logits.shape[:-1], -1
            )
            chosen = torch.cat([doubtful.indices, rest], dim=-1)
            logits, truth = logits.gather(-1, chosen), truth.gather(-1, chosen)
        bce = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(-1)
        scores = logits.sigmoid()
        dice = 1 - (2 * (scores * truth).sum(-1) + 1) / (scores.sum(-1) + truth.sum(-1) + 1)
        return torch.stack([bce, dice], -1)

    def _matched(self, per_slot: Tensor, slots: Tensor) -> Tensor:
        """(B, L, E, Q, ·) to (B, L, E, T, ·). A target with no slot borrows one, and counts for nothing."""
        return per_slot.take_along_dim(slots.clamp(max=self.slots - 1)[:, :, None, :, None], dim=3)

    def _mean_over_targets(self, losses: Tensor, slots: Tensor, counts: StepCounts) -> Tensor:
        return (losses * (slots < self.slots)[:, :, None]).sum() / self._total(counts)

    def _total(self, counts: StepCounts) -> Tensor:
        return counts.triplets if self.triplets else counts.segments
