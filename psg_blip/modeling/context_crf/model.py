"""The model: labels and boxes in, ranked triplets out.

N: nodes   E: ordered pairs   P: predicates   K: rank   M: members of the ensemble
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record
from psg_blip.layers.casting import full_precision
from psg_blip.layers.device import to_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.modeling.base.model import BaseModel, require_finite
from psg_blip.modeling.base.open_vocabulary import OpenVocabulary
from psg_blip.modeling.base.task import Task
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

from . import config
from .appearance import APPEARANCE_DIM, ENCODERS, shared_appearance
from .energy import ContextEnergy
from .inputs import PackedGraphs, ordered_pairs
from .loss import PartialLabelLoss
from .reading import for_reading
from .task import ON_BOXES
from .text_guidance import TextGuidance

INITIAL_LOGIT = -7.0  # few pairs have any one predicate
USUAL_RELATIONS = 7  # in a photo
MAX_RAISE = 3  # of the odds, in a photo that seems to have fewer


@META_ARCH_REGISTRY.register()
class ContextCRF(BaseModel):
    """Relates named segments through their word vectors and boxes, and their pixels if asked to.

    In inference each input has "masks" (disjoint), their "labels" (indices or names), and the
    photo's "height" and "width". It may have "boxes", which are otherwise those of the masks.
    `BoxMapper` makes the inputs for training.

    Args:
        vocabulary: the classes and predicates.
        labels: the classes' word vectors.
        energies: each member's, which gives each pair its (K,) features.
        predicate_heads: each member's. The members learn apart, and their logits are averaged.
        loss: also turns logits into probabilities.
        appearance: the frozen encoder of an input's "image", or "none".
        text_guidance: a further loss, for the records that have a photo.
        max_edges: how many pairs a graph keeps.
    """

    predicate_heads = ("heads.", "loss.")
    uses_default_segmenter = True

    config_keys = config.CONTEXT_CRF_KEYS

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        labels: LabelTable,
        energies: list[ContextEnergy],
        predicate_heads: list[nn.Linear],
        loss: PartialLabelLoss,
        appearance: str,
        text_guidance: TextGuidance | None,
        max_edges: int,
    ) -> None:
        super().__init__(vocabulary)
        self.labels = labels
        self.classes = OpenVocabulary(vocabulary, labels)
        self.energies = nn.ModuleList(energies)
        self.heads = nn.ModuleList(predicate_heads)
        self.loss = loss
        self.appearance = appearance
        self.text_guidance = text_guidance
        self.max_edges = max_edges
        for head in predicate_heads:
            nn.init.constant_(head.bias, INITIAL_LOGIT)

    @classmethod
    def modes(cls, cfg: CfgNode) -> tuple[str, ...]:
        return ("predcls",)

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        return ON_BOXES

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        settings = cfg.MODEL.CONTEXT_CRF
        if settings.APPEARANCE not in ("none", *ENCODERS):
            raise PsgError(f"MODEL.CONTEXT_CRF.APPEARANCE must be none, {' or '.join(ENCODERS)}")
        if settings.GUIDANCE_WEIGHT and settings.APPEARANCE != "siglip":
            raise PsgError("MODEL.CONTEXT_CRF.GUIDANCE_WEIGHT needs APPEARANCE siglip")
        if min(settings.MEMBERS, settings.DIM, settings.RANK) < 1:
            raise PsgError("MODEL.CONTEXT_CRF.MEMBERS, DIM and RANK must be 1 or more")
        vocabulary = model_vocabulary(cfg)
        predicates = len(vocabulary.predicates)
        members = range(settings.MEMBERS)
        guidance = None
        if settings.GUIDANCE_WEIGHT:
            guidance = TextGuidance(settings.RANK, settings.GUIDANCE_WEIGHT)
        return {
            "vocabulary": vocabulary,
            "labels": LabelTable(cfg.MODEL.LABELS, "classes", len(vocabulary.classes)),
            "energies": [
                ContextEnergy(
                    word_dim=cfg.MODEL.LABELS.WIDTH,
                    appearance_dim=0 if settings.APPEARANCE == "none" else APPEARANCE_DIM,
                    dim=settings.DIM,
                    rank=settings.RANK,
                    rounds=settings.ROUNDS,
                    dropout=settings.DROPOUT,
                )
                for _ in members
            ],
            "predicate_heads": [nn.Linear(settings.RANK, predicates) for _ in members],
            "loss": PartialLabelLoss(predicates, cfg.MODEL.INFERENCE.LOGIT_ADJUSTMENT),
            "appearance": settings.APPEARANCE,
            "text_guidance": guidance,
            "max_edges": settings.MAX_EDGES,
        }

    @property
    def predicate_loss(self) -> PartialLabelLoss:
        return self.loss

    def read_labels(self, records: list[Record]) -> None:
        has_photo = (Path(record["file_name"]).is_file() for record in records)
        if self.appearance != "none" and not any(has_photo):
            raise PsgError(
                f"MODEL.CONTEXT_CRF.APPEARANCE is {self.appearance}, but no training record has "
                f"its photo. The first should be at {records[0]['file_name']}"
            )
        super().read_labels(records)

    def group_of(self, sample: Record) -> int:
        return 0

    def pair_features(self, batch: list[Record]) -> Tensor:
        """(M, E, K) for the pairs of all the samples, in the order of `ordered_pairs`."""
        graphs = PackedGraphs.of(batch, self.device)
        words = self.classes.vectors()[graphs.labels]
        appearance = None
        if self.appearance != "none":
            appearance = shared_appearance(self.appearance, self.device)(batch)
        return torch.stack([energy(graphs, words, appearance) for energy in self.energies])

    def predicate_logits(self, features: Tensor) -> Tensor:
        """From (M, E, K) to (M, E, P)."""
        members = zip(self.heads, features, strict=True)
        return torch.stack([head(member_features) for head, member_features in members])

    def summed_loss(self, logits: Tensor, batch: list[Record]) -> Tensor:
        """The loss of (…, E, P) logits against the relations that the batch's samples list."""
        is_listed = np.concatenate([sample["is_listed"] for sample in batch])
        is_known = np.concatenate([sample["is_known"] for sample in batch])
        return self.loss(
            logits, to_device(is_listed, self.device), to_device(is_known, self.device)
        )

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        with full_precision(self.device):
            features = self.pair_features(batch)
            logits = self.predicate_logits(features)
            loss = self.summed_loss(logits, batch)
            losses = {"loss_edges": loss / (len(logits) * counts.related)}
            if self.text_guidance is not None:
                pairs, sentences = _sentences(batch)
                loss = self.text_guidance(features[:, pairs], sentences)
                losses["loss_guidance"] = loss / counts.related
        return losses

    def infer(self, batch: list[Record]) -> list[Record]:
        return [{"graph": self._relate(sample)} for sample in batch]

    def _relate(self, sample: Record) -> SceneGraph:
        """Give each ordered pair of the sample's masks its best predicate, and rank the pairs."""
        if "masks" not in sample or sample.get("labels") is None:
            raise PsgError("this model must be given masks and their labels")
        masks = sample["masks"].run_lengths()
        labels = np.array(self.classes.indices(sample["labels"]), np.int64)
        graph = SceneGraph(self.classes.vocabulary, labels, masks, np.zeros(0), mode="predcls")
        if len(labels) < 2:
            return graph

        boxes = sample["boxes"] if "boxes" in sample else masks.boxes()
        with full_precision(self.device):
            features = self.pair_features([sample | {"labels": labels, "boxes": boxes}])
            logits = self.predicate_logits(features).mean(0)
        require_finite([logits])
        scores, predicates = self.loss.probabilities(logits).cpu().max(-1)
        scores = _raised_if_sparse(scores)

        edges = np.column_stack([ordered_pairs(len(labels)), predicates.numpy()])
        best = np.argsort(-scores.numpy(), kind="stable")[: self.max_edges]
        return replace(graph, edges=edges[best], edge_scores=scores.numpy()[best])

    def for_reading(self, graph: SceneGraph) -> SceneGraph:
        return for_reading(graph)


def _raised_if_sparse(scores: Tensor) -> Tensor:
    """Raise the (E,) scores of a photo whose pairs all score low, and keep their order.

    Training has few close-ups, so the model underrates their pairs.
    """
    factor = (USUAL_RELATIONS / scores.sum()).clamp(1, MAX_RAISE)
    return factor * scores / (1 + (factor - 1) * scores)


def _sentences(batch: list[Record]) -> tuple[list[int], list[str]]:
    """The listed triplets of the samples that have a photo: each one's pair, and its words."""
    pairs = []
    sentences = []
    first_pair = 0
    for sample in batch:
        if "image" in sample:
            names = sample["graph"].class_names()
            predicates = sample["graph"].vocabulary.predicates
            for pair, predicate in np.argwhere(sample["is_listed"]):
                subject, object_ = ordered_pairs(len(names))[pair]
                pairs.append(first_pair + pair)
                sentences.append(f"{names[subject]} {predicates[predicate]} {names[object_]}")
        first_pair += len(sample["is_listed"])
    return pairs, sentences
