"""From masks and feature maps, through the CRF, to losses or to a scene graph.

B: images   N: regions, padded   C: classes   P: predicates
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from psg_blip.data.records import Record
from psg_blip.layers.casting import full_precision
from psg_blip.layers.device import to_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.model import require_finite
from psg_blip.modeling.base.open_vocabulary import OpenVocabulary
from psg_blip.modeling.base.predicate_loss import CrossEntropyLoss, build_predicate_loss
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.errors import PsgError

from .energy import MultilinearEnergy
from .regions import Regions, pool_regions


class CrfHead(nn.Module):
    """The part that `CRF` and `Mask2FormerCRF` share. It always runs in fp32.

    Args:
        vocabulary: the classes and the predicates.
        energy: the CRF itself.
        loss: turns predicate logits into a loss and into probabilities.
        no_relation_weight: the weight in the loss of a pair that has no relation.
        dropout: the fraction of the pooled features that training drops.
        box_noise: the deviation of the noise that training adds to the normalised boxes.
        max_edges: the most edges that a predicted graph has.
    """

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        energy: MultilinearEnergy,
        loss: CrossEntropyLoss,
        no_relation_weight: float,
        dropout: float,
        box_noise: float,
        max_edges: int,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.energy = energy
        self.loss = loss
        self.no_relation_weight = no_relation_weight
        self.dropout = dropout
        self.box_noise = box_noise
        self.max_edges = max_edges
        self.classes = OpenVocabulary(vocabulary, energy.labels)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int, predicts_classes: bool
    ) -> dict[str, Any]:
        crf_cfg = cfg.MODEL.CRF
        return {
            "vocabulary": vocabulary,
            "energy": MultilinearEnergy(cfg, vocabulary, channels, predicts_classes),
            "loss": build_predicate_loss(cfg, len(vocabulary.predicates)),
            "no_relation_weight": crf_cfg.NO_RELATION_WEIGHT,
            "dropout": crf_cfg.DROPOUT,
            "box_noise": crf_cfg.BOX_NOISE,
            "max_edges": crf_cfg.MOST_EDGES,
        }

    def losses(
        self, feature_maps: Sequence[Tensor], batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """Cross-entropy on the marginals of the true segments and of all their ordered pairs.

        Args:
            feature_maps: levels of different strides, each (B, channels, h, w).
            batch: B samples, each with its "image", its true "graph" and a "seed".
            counts: what the losses are divided by.

        Returns:
            "loss_edges" and, unless the classes are given, "loss_nodes".
        """
        device = feature_maps[0].device
        graphs = [sample["graph"] for sample in batch]
        image_sizes = [sample["image"].shape[1:] for sample in batch]
        no_relation = len(self.vocabulary.predicates)
        with full_precision(device):
            regions = pool_regions(feature_maps, [graph.masks for graph in graphs], image_sizes)
            regions = self._add_noise(regions, batch)
            labels, predicates = _targets(graphs, regions.is_valid.shape[1], no_relation, device)
            word_vectors = None if self.energy.predicts_classes else self.energy.labels()[labels]
            class_logits, predicate_logits = self.energy(regions, word_vectors)

            weights = torch.where(predicates == no_relation, self.no_relation_weight, 1)
            pair_losses = self.loss(predicate_logits, predicates) * (weights * regions.is_pair)
            unrelated = counts.pairs - counts.related
            total_weight = counts.related + self.no_relation_weight * unrelated
            losses = {"loss_edges": pair_losses.sum() / total_weight}
            if class_logits is not None:
                node_losses = F.cross_entropy(class_logits.mT, labels, reduction="none")
                losses["loss_nodes"] = (node_losses * regions.is_valid).sum() / counts.nodes
        return losses

    def relate(
        self,
        feature_maps: Sequence[Tensor],
        image_size: Sequence[int],
        masks: IdMap | RunLengths,
        labels: Sequence[int | str] | None = None,
        evidence: Tensor | float = 0,
    ) -> SceneGraph:
        """Predict the graph of one image on given masks.

        Args:
            feature_maps: levels of different strides, each (1, channels, h, w).
            image_size: the height and width of the model's input, without the padding.
            masks: N disjoint masks, at any scale.
            labels: the N classes, as indices or as names. Without them they are predicted.
            evidence: (N, C), another classifier's log-probabilities, to add to the unary.

        Returns:
            A graph whose nodes are the masks, in their order. Its edges are best first.
        """
        if labels is None and not self.energy.predicts_classes:
            raise PsgError(
                "this model was trained with the classes given (PredCls), "
                "so it needs each mask's label"
            )
        run_lengths = masks.run_lengths()
        classes = np.array([] if labels is None else self.classes.indices(labels), np.int64)
        if not run_lengths.rles:
            return SceneGraph(self.classes.vocabulary, classes, masks, np.zeros(0))

        word_vectors = None if labels is None else self.classes.vectors()[classes][None]
        with full_precision(feature_maps[0].device):
            regions = pool_regions(feature_maps, [run_lengths], [image_size])
            class_logits, predicate_logits = self.energy(regions, word_vectors, evidence)
        require_finite([predicate_logits])

        node_scores = np.ones(len(run_lengths.rles))
        if class_logits is not None:
            node_scores, classes = _best_labels(class_logits[0].softmax(-1))
        edges, edge_scores = self._best_edges(predicate_logits[0], node_scores)
        return SceneGraph(self.classes.vocabulary, classes, masks, edges, node_scores, edge_scores)

    def _best_edges(
        self, predicate_logits: Tensor, node_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (E, 3) best pairs, each with its best predicate, and their (E,) scores."""
        probs, predicates = _best_labels(self.loss.probabilities(predicate_logits)[..., :-1])
        subjects, objects = np.nonzero(~np.eye(len(node_scores), dtype=bool))
        edges = np.column_stack([subjects, objects, predicates[subjects, objects]])
        scores = node_scores[subjects] * probs[subjects, objects] * node_scores[objects]
        best = np.argsort(-scores, kind="stable")[: self.max_edges]
        return edges[best], scores[best]

    def _add_noise(self, regions: Regions, batch: list[Record]) -> Regions:
        """Apply dropout to the features, and jitter the boxes.

        Each image's draws follow from its seed, so a resumed run repeats them.
        """
        channels = regions.features.shape[2]
        keep = np.zeros(regions.features.shape, np.float32)
        jitter = np.zeros(regions.boxes.shape, np.float32)
        for index, sample in enumerate(batch):
            rng = np.random.default_rng(sample["seed"])
            count = len(sample["graph"].labels)
            keep[index, :count] = rng.random((count, channels), np.float32) >= self.dropout
            jitter[index, :count] = self.box_noise * rng.standard_normal((count, 4))

        device = regions.boxes.device
        features = regions.features * to_device(keep / (1 - self.dropout), device)
        return replace(regions, features=features, boxes=regions.boxes + to_device(jitter, device))


def _best_labels(probs: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The highest probability along the last axis, and its index."""
    best = probs.max(-1)
    return best.values.cpu().numpy(), best.indices.cpu().numpy()


def _targets(
    graphs: Sequence[SceneGraph], num_regions: int, no_relation: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The true classes, (B, N), and the true predicates, (B, N, N)."""
    labels = np.zeros((len(graphs), num_regions), np.int64)
    predicates = np.full((len(graphs), num_regions, num_regions), no_relation)
    for index, graph in enumerate(graphs):
        subjects, objects, edge_predicates = graph.edges.T
        labels[index, : len(graph.labels)] = graph.labels
        predicates[index, subjects, objects] = edge_predicates
    return to_device(labels, device), to_device(predicates, device)
