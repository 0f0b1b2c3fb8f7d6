"""The multilinear CRF's energies (Kurosawa, Kikuchi, Kobayashi and Hayashi), factorised, and its mean field.

B: images   N: regions   C: classes   P: predicates, and one for none   K: rank
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.layers.device import chunked
from psg_blip.layers.linear import mlp
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.modeling.ml_gcn.classifier import GraphClassifier, label_classifier
from psg_blip.structures import Vocabulary

from .regions import GEOMETRY, Regions, pair_geometry

PAIRS_AT_ONCE = 2**12


def _rows_at_once(pairs: Tensor) -> int:
    """The CPU takes a few subjects at a time, so that its temporary tensors stay in the cache."""
    return max(1, PAIRS_AT_ONCE // pairs.shape[2]) if pairs.is_cpu else pairs.shape[1]


def edge_logits(
    subjects: Tensor, objects: Tensor, pairs: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """(B, N, N, P). subjects, objects: (B, N, K), each region's expected label factors. pairs: (B, N, N, K)."""

    def some_rows(subjects: Tensor, pairs: Tensor) -> Tensor:
        return F.linear(subjects[:, :, None] * objects[:, None] * pairs, weight, bias)

    return chunked(some_rows, _rows_at_once(pairs), subjects, pairs)


def mean_field(
    unary: Tensor,
    factors: tuple[Tensor, Tensor],
    pairs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    rounds: int,
) -> tuple[Tensor, Tensor]:
    """The logits of the (B, N, C) nodes' and the (B, N, N, P) edges' marginals.

    Triplet (c, p, d) on regions i and j has the potential Σ_k S[c, k] O[d, k] pairs[i, j, k] weight[p, k] + bias[p],
    where `factors` are the (C, K) S and O. That is linear in each label, so an expectation needs no sum over labels.
    """
    nodes, rows = unary, _rows_at_once(pairs)
    for _ in range(rounds):
        subjects, objects = (nodes.softmax(-1) @ factor for factor in factors)
        as_subject, as_object = [], torch.zeros_like(objects)
        for s, z in zip(subjects.split(rows, 1), pairs.split(rows, 1), strict=True):
            messages = (edge_logits(s, objects, z, weight, bias).softmax(-1) @ weight) * z
            as_subject.append((messages * objects[:, None]).sum(2))
            as_object = as_object + (messages * s[:, :, None]).sum(1)
        nodes = unary + torch.cat(as_subject, 1) @ factors[0].T + as_object @ factors[1].T
    subjects, objects = (nodes.softmax(-1) @ factor for factor in factors)
    return nodes, edge_logits(subjects, objects, pairs, weight, bias)


class MultilinearEnergy(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        labels: LabelTable,
        predicates: nn.Linear | GraphClassifier,
        channels: int,
        hidden: int,
        rank: int,
        rounds: int,
        classifies: bool,
    ) -> None:
        super().__init__()
        self.labels, self.predicates, self.rounds = labels, predicates, rounds
        classes, width = labels.vectors.shape
        self.unary = mlp(channels, hidden, classes) if classifies else None
        inputs = {
            "subject": width,
            "object": width,
            "pair": GEOMETRY,
            "subject_look": channels,
            "object_look": channels,
        }
        self.factors = nn.ModuleDict(
            {name: mlp(size, hidden, rank) for name, size in inputs.items()}
        )

    @classmethod
    def from_config(
        cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int, classifies: bool
    ) -> dict[str, Any]:
        own = cfg.MODEL.CRF
        return {
            "labels": LabelTable(cfg.MODEL.LABELS, "classes", len(vocabulary.classes)),
            "predicates": label_classifier(
                cfg.MODEL, "predicates", len(vocabulary.predicates), own.RANK, none=True
            ),
            "channels": channels,
            "hidden": own.HIDDEN,
            "rank": own.RANK,
            "rounds": own.ROUNDS,
            "classifies": classifies,
        }

    def forward(
        self, regions: Regions, vectors: Tensor | None = None, evidence: Tensor | float = 0
    ) -> tuple[Tensor | None, Tensor]:
        """The nodes' logits, or None if the (B, N, ·) `vectors` of their labels are given; and the edges' logits.

        `evidence` is added to the unary: another classifier's log-probabilities.
        """
        subject_looks, object_looks = (
            self._factor(f"{end}_look", regions.features, 0.1) for end in ("subject", "object")
        )

        def some_rows(geometry: Tensor, real: Tensor, looks: Tensor) -> Tensor:
            return (
                self._factor("pair", geometry, 1)
                * real[..., None]
                * looks[:, :, None]
                * object_looks[:, None]
            )

        geometry = pair_geometry(regions.boxes, regions.fills)
        pairs = chunked(some_rows, _rows_at_once(geometry), geometry, regions.pairs, subject_looks)
        words = self.labels() if vectors is None else vectors
        subjects, objects = (self._factor(name, 4 * words, 1) for name in ("subject", "object"))
        output = self.predicates.weight, self.predicates.bias
        if vectors is not None:
            return None, edge_logits(subjects, objects, pairs, *output)
        assert self.unary is not None
        return mean_field(
            self.unary(regions.features) + evidence,
            (subjects, objects),
            pairs,
            *output,
            self.rounds,
        )

    def _factor(self, name: str, x: Tensor, gain: float) -> Tensor:
        """Near 1 at first, or a product of five would start near 0."""
        return 1 + gain * self.factors[name](x)
