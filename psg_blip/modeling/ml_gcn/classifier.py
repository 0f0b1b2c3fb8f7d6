"""ML-GCN's classifier (Chen et al., CVPR 2019), whose weights are made from word vectors.

L: labels   D: channels
"""

from typing import Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.statistics import LabelStatistics
from psg_blip.layers.casting import full_precision
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.utils.errors import PsgError

from .label_graph import adjacency, cooccurrence, predicate_similarity

LEAKY_RELU_SLOPE = 0.2


class LabelGCN(LabelTable):
    """Two graph convolutions, from the labels' word vectors to a classifier's weights.

    Args:
        model_cfg: the config's MODEL. It reads MODEL.GCN and MODEL.LABELS.
        kind: "classes" or "predicates".
        count: L.
        dim: D.
    """

    def __init__(self, model_cfg: CfgNode, kind: str, count: int, dim: int) -> None:
        super().__init__(model_cfg.LABELS, kind, count)
        gcn_cfg = model_cfg.GCN
        allowed_links = ("cooccurrence", "ends") if kind == "predicates" else ("cooccurrence",)
        if gcn_cfg.LINKS not in allowed_links:
            raise PsgError("MODEL.GCN.LINKS is cooccurrence or, for predicates, ends")
        if not 0 <= gcn_cfg.NEIGHBOUR_SHARE < 1:
            raise PsgError("MODEL.GCN.NEIGHBOUR_SHARE is from 0 to under 1")
        self.links = gcn_cfg.LINKS
        self.threshold = gcn_cfg.THRESHOLD
        self.neighbour_weight = gcn_cfg.NEIGHBOUR_SHARE
        self.adjacency = nn.Buffer(torch.eye(count))
        self.first = nn.Linear(model_cfg.LABELS.WIDTH, gcn_cfg.HIDDEN, bias=False)
        self.second = nn.Linear(gcn_cfg.HIDDEN, dim, bias=False)

    def fill(self, statistics: LabelStatistics) -> None:
        """Read the word vectors, and count the label graph on the training set."""
        super().fill(statistics)
        # What all vectors have in common tells no label from another.
        self.vectors.copy_(F.normalize(self.vectors - self.vectors.mean(0)))
        if self.links == "ends":
            strengths = predicate_similarity(statistics)
        else:
            strengths = cooccurrence(statistics, self.kind)
        matrix = adjacency(strengths, self.threshold, self.neighbour_weight)
        self.adjacency.copy_(torch.from_numpy(matrix))

    def forward(self) -> Tensor:
        """The (L, D) weights, in fp32."""
        with full_precision(self.vectors.device):
            word_vectors = super().forward()
            hidden = F.leaky_relu(self.first(self.adjacency @ word_vectors), LEAKY_RELU_SLOPE)
            return self.second(self.adjacency @ hidden)


class GraphClassifier(nn.Module):
    """Stands in for `nn.Linear`. In inference its weights are made once, so it costs no more.

    Args:
        graph: makes the weights of the L labels.
        free_rows: the number of further outputs. Their weights are plain parameters.
        bias: whether each output has a bias.
    """

    def __init__(self, graph: LabelGCN, free_rows: int, bias: bool) -> None:
        super().__init__()
        self.graph = graph
        dim = graph.second.out_features
        self.free = None
        if free_rows:
            self.free = nn.Parameter(torch.randn(free_rows, dim) / (3 * dim) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(len(graph.vectors) + free_rows)) if bias else None
        self._cached_weight: Tensor | None = None
        self.register_load_state_dict_post_hook(_clear_cache)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, and forget the cached weights."""
        self._cached_weight = None
        return super().train(mode)

    @property
    def weight(self) -> Tensor:
        """(L + free_rows, D)."""
        is_inference = not (self.training or torch.is_grad_enabled())
        cached = self._cached_weight
        if is_inference and cached is not None and cached.device == self.graph.vectors.device:
            return cached
        weight = self.graph() if self.free is None else torch.cat([self.graph(), self.free])
        self._cached_weight = weight if is_inference else None
        return weight

    def forward(self, features: Tensor) -> Tensor:
        """From (…, D) features to (…, L + free_rows) logits."""
        return F.linear(features, self.weight, self.bias)


def _clear_cache(classifier: GraphClassifier, incompatible_keys: object) -> None:
    classifier._cached_weight = None


def label_classifier(
    model: CfgNode, kind: str, count: int, dim: int, *, none: bool, bias: bool = True
) -> nn.Linear | GraphClassifier:
    """Build ML-GCN's classifier if MODEL.GCN.ENABLED is set, and else a linear layer.

    Args:
        model: the config's MODEL.
        kind: "classes" or "predicates".
        count: L.
        dim: D.
        none: whether to add a last output for "no relation", which has no word vector.
        bias: whether each output has a bias.

    Returns:
        A module from (…, D) to (…, L), or to (…, L + 1) with `none`.
    """
    if model.GCN.ENABLED:
        return GraphClassifier(LabelGCN(model, kind, count, dim), int(none), bias)
    return nn.Linear(dim, count + none, bias)
