"""The transformer that the expansion and layout stages share.

B: graphs   N: nodes, padded   D: channels   H: the fewer channels in which edges attend
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.layers.device import chunked
from psg_blip.layers.linear import mlp

TRIPLES_AT_ONCE = 4096


class NodeAttention(nn.Module):
    """Node i attends to each node j, with a weight for each channel from an MLP on (h_i, h_j, e_ij)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        # The MLP's first layer is a sum of these three, so no triple is ever concatenated.
        self.query, self.key, self.edge_key = (nn.Linear(dim, dim) for _ in range(3))
        self.weigh = nn.Linear(dim, dim, bias=False)
        self.value, self.edge_value, self.out = (nn.Linear(dim, dim) for _ in range(3))

    def forward(self, nodes: Tensor, edges: Tensor, padding: Tensor) -> Tensor:
        hidden = self.query(nodes)[:, :, None] + self.key(nodes)[:, None] + self.edge_key(edges)
        weights = (self.weigh(hidden.relu()) + padding[:, None, :, None]).softmax(2)
        return self.out((weights * (self.value(nodes)[:, None] + self.edge_value(edges))).sum(2))


class EdgeAttention(nn.Module):
    """Edge ij attends to the N edges from i and the N edges to j, by an MLP on both edges and the node they share."""

    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.query, self.key, self.subject, self.object = (nn.Linear(dim, hidden) for _ in range(4))
        self.weigh = nn.Linear(hidden, hidden, bias=False)
        self.value, self.out = nn.Linear(dim, hidden), nn.Linear(hidden, dim)

    def forward(self, nodes: Tensor, edges: Tensor, padding: Tensor) -> Tensor:
        keys, values = self.key(edges), self.value(edges)
        from_i = keys + self.subject(nodes)[:, :, None]
        to_j = (keys + self.object(nodes)[:, None]).transpose(1, 2)
        inputs = self.query(edges), from_i, to_j, values, padding
        return self.out(
            chunked(self._attend, max(1, TRIPLES_AT_ONCE // nodes.shape[1] ** 3), *inputs, axis=0)
        )

    def _attend(
        self, queries: Tensor, from_i: Tensor, to_j: Tensor, values: Tensor, padding: Tensor
    ) -> Tensor:
        hidden = _side_by_side(from_i, to_j).add_(queries[:, :, :, None]).relu_()
        weights = (self.weigh(hidden) + padding.tile(2)[:, None, None, :, None]).softmax(3)
        return (weights * _side_by_side(values, values.transpose(1, 2))).sum(3)


def _side_by_side(rows: Tensor, columns: Tensor) -> Tensor:
    """(B, N, N, 2N, H): at ij, `rows[:, i]` and then `columns[:, j]`."""
    return torch.cat(torch.broadcast_tensors(rows[:, :, None], columns[:, None]), 3)


class Layer(nn.Module):
    def __init__(self, dim: int, hidden: int, edge_attention: bool) -> None:
        super().__init__()
        self.node_norm, self.end_norm, self.edge_norm = (nn.LayerNorm(dim) for _ in range(3))
        self.node_attention = NodeAttention(dim)
        self.edge_attention = EdgeAttention(dim, hidden) if edge_attention else None
        self.ends = nn.Linear(dim, 2 * dim)
        self.node_block, self.edge_block = (
            nn.Sequential(nn.LayerNorm(dim), mlp(dim, 2 * dim, dim)) for _ in range(2)
        )

    def forward(self, nodes: Tensor, edges: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        e = self.edge_norm(edges)
        nodes = nodes + self.node_attention(self.node_norm(nodes), e, padding)
        nodes = nodes + self.node_block(nodes)
        subjects, objects = self.ends(h := self.end_norm(nodes)).chunk(2, -1)
        edges = edges + subjects[:, :, None] + objects[:, None]
        if self.edge_attention:
            edges = edges + self.edge_attention(h, e, padding)
        return nodes, edges + self.edge_block(edges)


class GraphTransformer(nn.Module):
    def __init__(self, own: CfgNode) -> None:
        """`own` is the config's MODEL.SGT."""
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(own.DIM, own.EDGE_DIM, own.EDGE_ATTENTION) for _ in range(own.LAYERS)
        )
        self.node_norm, self.edge_norm = nn.LayerNorm(own.DIM), nn.LayerNorm(own.DIM)

    def forward(self, nodes: Tensor, edges: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """New states for (B, N, D) nodes and (B, N, N, D) edges. `present` is (B, N), and False for padding."""
        padding = torch.where(present, 0, -1e9)  # finite, as a graph may be all padding
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, padding)
        return self.node_norm(nodes), self.edge_norm(edges)
