"""From the labels of graphs to the transformer's first states.

B: graphs   N: nodes, padded   D: channels
"""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.structures import SceneGraph, Vocabulary

from .batching import pad_labels, predicate_matrix

INIT_STD = 0.3


def learned_embedding(*shape: int) -> nn.Parameter:
    """A parameter of this shape, drawn as every embedding of the three stages is."""
    return nn.Parameter(INIT_STD * torch.randn(shape))


class LabelEmbedding(nn.Module):
    """A linear layer on the labels' word vectors.

    Args:
        cfg: MODEL.LABELS gives the word vectors.
        vocabulary: has the labels.
        kind: "classes" or "predicates".
        dim: D.
    """

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, kind: str, dim: int) -> None:
        super().__init__()
        self.table = LabelTable(cfg.MODEL.LABELS, kind, len(getattr(vocabulary, kind)))
        self.weight = learned_embedding(cfg.MODEL.LABELS.WIDTH, dim)

    def forward(self) -> Tensor:
        """(labels, D)."""
        return self.table() @ self.weight


class GraphEmbedding(nn.Module):
    """Embeds each node's class, and the predicates of each ordered pair.

    Args:
        cfg: MODEL.SGT gives D, and whether each predicate has a converse.
        vocabulary: the classes and the predicates.
    """

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.dim = cfg.MODEL.SGT.DIM
        self.classes = LabelEmbedding(cfg, vocabulary, "classes", self.dim)
        self.predicates = LabelEmbedding(cfg, vocabulary, "predicates", self.dim)
        # From a predicate's embedding to its converse's, as from "on" to "under".
        self.converter = nn.Linear(self.dim, self.dim) if cfg.MODEL.SGT.CONVERSES else None
        self.hidden_class = learned_embedding(self.dim)  # of a node whose class is masked
        self.empty = learned_embedding(self.dim)  # of a pair that shows no relation
        self.diagonal = learned_embedding(self.dim)  # added to the edge from a node to itself

    def forward(self, graphs: Sequence[SceneGraph]) -> tuple[Tensor, Tensor]:
        """Embed a batch of graphs.

        The converse of a relation from i to j is written at (j, i), unless that pair has a
        relation of its own.

        Returns:
            The states of the nodes, (B, N, D), and of the edges, (B, N, N, D).
        """
        device = self.empty.device
        predicates = self.predicates()
        # A masked class has the label −1, and so takes the last row.
        classes = torch.cat([self.classes(), self.hidden_class[None]])
        nodes = classes[pad_labels(graphs, device)]

        matrix = predicate_matrix(graphs, device)
        is_related = matrix.any(-1, keepdim=True)
        relations = matrix @ predicates
        unrelated: Tensor = self.empty
        if self.converter is not None:
            converses = (matrix @ self.converter(predicates)).transpose(1, 2)
            unrelated = torch.where(is_related.transpose(1, 2), converses, self.empty)
        diagonal = torch.eye(nodes.shape[1], device=device)[..., None] * self.diagonal
        return nodes, torch.where(is_related, relations, unrelated) + diagonal
