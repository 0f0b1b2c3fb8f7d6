"""From graphs' labels to the transformer's first states. B: graphs   N: nodes, padded   P: predicates"""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.layers.device import to_device
from psg_blip.modeling.base.label_table import LabelTable
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.utils.errors import PsgError

HIDDEN = -1  # in place of a class
NODE_LIMITS = range(2, 129)


def node_limit(cfg: CfgNode) -> int:
    if (limit := cfg.MODEL.SGT.MOST_NODES) not in NODE_LIMITS:
        raise PsgError(
            f"MODEL.SGT.MOST_NODES must be from {NODE_LIMITS[0]} to {NODE_LIMITS[-1]}, not {limit}"
        )
    return limit


def padded(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """(B, N, …) from each graph's (nodes, …), with zeros for padding."""
    stack = np.zeros(
        (len(arrays), max(1, *map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype
    )
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return to_device(stack, device)


def presence(graphs: Sequence[SceneGraph], device: torch.device) -> Tensor:
    return padded([np.ones(len(graph.labels), bool) for graph in graphs], device)


def relation_cells(graphs: Sequence[SceneGraph], device: torch.device) -> Tensor:
    """(B, N, N, P): the predicates of each ordered pair, in equal shares that add up to 1, or to 0 if it has none."""
    count = max(1, *(len(graph.labels) for graph in graphs))
    cells = np.zeros((len(graphs), count, count, len(graphs[0].vocabulary.predicates)), np.float32)
    for own, graph in zip(cells, graphs, strict=True):
        own[tuple(graph.edges.T)] = 1
    return (shares := to_device(cells, device)) / shares.sum(-1, keepdim=True).clamp(min=1)


class LabelEmbedding(nn.Module):
    """A linear layer on the labels' vectors."""

    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary, kind: str, dim: int) -> None:
        super().__init__()
        self.table = LabelTable(cfg.MODEL.LABELS, kind, len(getattr(vocabulary, kind)))
        self.weight = nn.Parameter(0.3 * torch.randn(cfg.MODEL.LABELS.WIDTH, dim))

    def forward(self) -> Tensor:
        return self.table() @ self.weight


class GraphEmbedding(nn.Module):
    def __init__(self, cfg: CfgNode, vocabulary: Vocabulary) -> None:
        super().__init__()
        dim = cfg.MODEL.SGT.DIM
        self.classes, self.predicates = (
            LabelEmbedding(cfg, vocabulary, k, dim) for k in ("classes", "predicates")
        )
        self.converter = nn.Linear(dim, dim) if cfg.MODEL.SGT.CONVERSES else None
        self.hidden_class, self.empty, self.diagonal = (
            nn.Parameter(0.3 * torch.randn(dim)) for _ in range(3)
        )

    def forward(self, graphs: Sequence[SceneGraph]) -> tuple[Tensor, Tensor]:
        """The nodes' and the edges' states. A relation's converse is written opposite it, where that is empty."""
        device, predicates = self.empty.device, self.predicates()
        nodes = torch.cat([self.classes(), self.hidden_class[None]])[
            padded([g.labels for g in graphs], device)
        ]
        cells = relation_cells(graphs, device)
        related, edges = cells.any(-1, keepdim=True), cells @ predicates
        others: Tensor = self.empty
        if self.converter:
            others = torch.where(
                related.transpose(1, 2),
                (cells @ self.converter(predicates)).transpose(1, 2),
                others,
            )
        diagonal = torch.eye(nodes.shape[1], device=device)[..., None] * self.diagonal
        return nodes, torch.where(related, edges, others) + diagonal
