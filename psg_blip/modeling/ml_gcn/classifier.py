"""ML-GCN's classifier (Chen et al., CVPR 2019): its weights are made from word vectors, over a graph of the labels.

L: labels   D: channels
"""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.statistics import LabelStatistics
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.utils.errors import PsgError

LINKS = ("cooccurrence", "ends")


def cooccurrence(statistics: LabelStatistics, kind: str) -> np.ndarray:
    """(L, L): the share of the images with label i that have label j."""
    present = np.minimum(statistics.in_images(kind), 1)
    together = (present.T @ present).astype(float)
    return together / np.maximum(together.diagonal()[:, None], 1)


def similar_ends(statistics: LabelStatistics) -> np.ndarray:
    """(P, P): the cosine between two predicates' counts of subject classes and of object classes."""
    (s, o, p), classes = statistics.triplets.T, len(statistics.vocabulary.classes)
    ends = np.zeros((len(statistics.vocabulary.predicates), 2 * classes))
    np.add.at(ends, (np.tile(p, 2), np.append(s, o + classes)), 1)
    ends /= np.maximum(np.linalg.norm(ends, axis=1, keepdims=True), 1)
    return ends @ ends.T


def adjacency(strengths: np.ndarray, threshold: float, share: float) -> np.ndarray:
    """Label i gives `share` of its weight to the labels j whose strength reaches the threshold, in equal parts."""
    itself = np.eye(len(strengths))
    links = (strengths >= threshold) * (1 - itself)
    weights = share * links / np.maximum(links.sum(1, keepdims=True), 1) + (1 - share) * itself
    scale = weights.sum(1) ** -0.5
    return scale[:, None] * weights * scale


class LabelGraph(LabelTable):
    """Two graph convolutions, from the labels' vectors to (L, D) weights."""

    def __init__(self, model: CfgNode, kind: str, count: int, dim: int) -> None:
        super().__init__(model.LABELS, kind, count)
        own = model.GCN
        if own.LINKS not in LINKS[: 1 + (kind == "predicates")] or not 0 <= own.NEIGHBOUR_SHARE < 1:
            raise PsgError(
                "MODEL.GCN.LINKS is cooccurrence or, for predicates, ends; NEIGHBOUR_SHARE is from 0 to under 1"
            )
        self.links, self.threshold, self.share = own.LINKS, own.THRESHOLD, own.NEIGHBOUR_SHARE
        self.adjacency = nn.Buffer(torch.eye(count))
        self.first = nn.Linear(model.LABELS.WIDTH, own.HIDDEN, bias=False)
        self.second = nn.Linear(own.HIDDEN, dim, bias=False)

    def fill(self, statistics: LabelStatistics) -> None:
        super().fill(statistics)
        self.vectors.copy_(
            F.normalize(self.vectors - self.vectors.mean(0))
        )  # what all share tells none apart
        strengths = (
            similar_ends(statistics)
            if self.links == "ends"
            else cooccurrence(statistics, self.kind)
        )
        self.adjacency.copy_(torch.from_numpy(adjacency(strengths, self.threshold, self.share)))

    def forward(self) -> Tensor:
        with torch.autocast(self.vectors.device.type, enabled=False):
            hidden = F.leaky_relu(self.first(self.adjacency @ super().forward()), 0.2)
            return self.second(self.adjacency @ hidden)


class GraphClassifier(nn.Module):
    """Stands in for nn.Linear. In inference its weights are made once, and it costs what nn.Linear does."""

    def __init__(self, graph: LabelGraph, free_rows: int, bias: bool) -> None:
        super().__init__()
        self.graph, dim = graph, graph.second.out_features
        self.free = (
            nn.Parameter(torch.randn(free_rows, dim) / (3 * dim) ** 0.5) if free_rows else None
        )
        self.bias = nn.Parameter(torch.zeros(len(graph.vectors) + free_rows)) if bias else None
        self._made: Tensor | None = None
        self.register_load_state_dict_post_hook(_forget)

    def train(self, mode: bool = True) -> Self:
        self._made = None
        return super().train(mode)

    @property
    def weight(self) -> Tensor:
        fixed = not (self.training or torch.is_grad_enabled())
        if fixed and self._made is not None and self._made.device == self.graph.vectors.device:
            return self._made
        weight = self.graph() if self.free is None else torch.cat([self.graph(), self.free])
        self._made = weight if fixed else None
        return weight

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


def _forget(classifier: GraphClassifier, keys: object) -> None:
    classifier._made = None


def label_classifier(
    model: CfgNode, kind: str, count: int, dim: int, *, none: bool, bias: bool = True
) -> nn.Linear | GraphClassifier:
    """Plain, or as MODEL.GCN says. With `none`, a last output with a free vector stands for no relation."""
    if model.GCN.ENABLED:
        return GraphClassifier(LabelGraph(model, kind, count, dim), int(none), bias)
    return nn.Linear(dim, count + none, bias)
