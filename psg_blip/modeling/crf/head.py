"""From masks and feature maps, through the CRF, to losses or a scene graph.

B: images   N: regions, padded   P: predicates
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
    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        energy: MultilinearEnergy,
        loss: CrossEntropyLoss,
        none_weight: float,
        dropout: float,
        box_noise: float,
        most_edges: int,
    ) -> None:
        super().__init__()
        self.vocabulary, self.energy, self.loss, self.most_edges = (
            vocabulary,
            energy,
            loss,
            most_edges,
        )
        self.none_weight, self.dropout, self.box_noise = none_weight, dropout, box_noise
        self.classes = OpenVocabulary(vocabulary, energy.labels)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, vocabulary: Vocabulary, channels: int, classifies: bool
    ) -> dict[str, Any]:
        own = cfg.MODEL.CRF
        return {
            "vocabulary": vocabulary,
            "energy": MultilinearEnergy(cfg, vocabulary, channels, classifies),
            "loss": build_predicate_loss(cfg, len(vocabulary.predicates)),
            "none_weight": own.NO_RELATION_WEIGHT,
            "dropout": own.DROPOUT,
            "box_noise": own.BOX_NOISE,
            "most_edges": own.MOST_EDGES,
        }

    def losses(
        self, maps: Sequence[Tensor], batch: list[Record], counts: StepCounts
    ) -> dict[str, Tensor]:
        """Cross-entropy on the marginals of the true segments and of all their pairs."""
        graphs, none = [sample["graph"] for sample in batch], len(self.vocabulary.predicates)
        with torch.autocast(maps[0].device.type, enabled=False):
            regions = pool_regions(
                maps, [g.masks for g in graphs], [sample["image"].shape[1:] for sample in batch]
            )
            regions = self._disturbed(regions, batch)
            labels, predicates = (
                to_device(array, maps[0].device)
                for array in _truth(graphs, regions.present.shape[1], none)
            )
            nodes, edges = self.energy(
                regions, None if self.energy.unary else self.energy.labels()[labels]
            )
            weights = torch.where(predicates == none, self.none_weight, 1) * regions.pairs
            total = counts.related + self.none_weight * (counts.pairs - counts.related)
            losses = {"loss_edges": (self.loss(edges, predicates) * weights).sum() / total}
            if nodes is not None:
                wrong = F.cross_entropy(nodes.mT, labels, reduction="none")
                losses["loss_nodes"] = (wrong * regions.present).sum() / counts.nodes
        return losses

    def _disturbed(self, regions: Regions, batch: list[Record]) -> Regions:
        """Drop features and shake boxes. Each image's draws follow from its own seed, so a resumed run repeats them."""
        kept, shifts = (
            np.zeros(regions.features.shape, np.float32),
            np.zeros(regions.boxes.shape, np.float32),
        )
        for b, sample in enumerate(batch):
            rng, count = np.random.default_rng(sample["seed"]), len(sample["graph"].labels)
            kept[b, :count] = rng.random((count, kept.shape[2]), np.float32) >= self.dropout
            shifts[b, :count] = self.box_noise * rng.standard_normal((count, 4))
        features = regions.features * to_device(kept / (1 - self.dropout), regions.boxes.device)
        return replace(
            regions,
            features=features,
            boxes=regions.boxes + to_device(shifts, regions.boxes.device),
        )

    def relate(
        self,
        maps: Sequence[Tensor],
        size: Sequence[int],
        masks: IdMap | RunLengths,
        labels: Sequence[int | str] | None = None,
        evidence: Tensor | float = 0,
    ) -> SceneGraph:
        """One image's graph, whose nodes are the masks, in their order. Labels are indices or names."""
        if labels is None and self.energy.unary is None:
            raise PsgError(
                "this model was trained with the classes given (PredCls), so it needs each mask's label"
            )
        runs = masks.run_lengths()
        classes, scores = (
            np.array([] if labels is None else self.classes.indices(labels), np.int64),
            np.ones(len(runs.rles)),
        )
        if not runs.rles:
            return SceneGraph(self.classes.vocabulary, classes, masks, np.zeros(0))
        vectors = None if labels is None else self.classes.vectors()[classes][None]
        with torch.autocast(maps[0].device.type, enabled=False):
            nodes, edges = self.energy(pool_regions(maps, [runs], [size]), vectors, evidence)
        require_finite([edges])
        if nodes is not None:
            scores, classes = (x.cpu().numpy() for x in nodes[0].softmax(-1).max(-1))
        chances, predicates = (
            x.cpu().numpy() for x in self.loss.probabilities(edges[0])[..., :-1].max(-1)
        )
        s, o = np.nonzero(~np.eye(len(classes), dtype=bool))
        ranks, rows = (
            scores[s] * chances[s, o] * scores[o],
            np.column_stack([s, o, predicates[s, o]]),
        )
        best = np.argsort(-ranks, kind="stable")[: self.most_edges]
        return SceneGraph(self.classes.vocabulary, classes, masks, rows[best], scores, ranks[best])


def _truth(graphs: Sequence[SceneGraph], count: int, none: int) -> tuple[np.ndarray, np.ndarray]:
    """The (B, N) classes and (B, N, N) predicates."""
    labels, predicates = (
        np.zeros((len(graphs), count), np.int64),
        np.full((len(graphs), count, count), none),
    )
    for b, graph in enumerate(graphs):
        labels[b, : len(graph.labels)] = graph.labels
        predicates[b, graph.edges[:, 0], graph.edges[:, 1]] = graph.edges[:, 2]
    return labels, predicates
