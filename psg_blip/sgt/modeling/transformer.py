"""The graph transformer that the expansion and layout stages share.

Node states are (B, N, D), and edge states (B, N, N, D), with the subject first. `padding_bias` is
(B, N): 0 for a node, and very negative for padding.

B: graphs   N: nodes, padded   D: channels   H: the fewer channels in which edges attend
"""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.layers.device import chunked
from psg_blip.layers.linear import mlp

TRIPLES_PER_CHUNK = 4096  # the sum of N³ over the graphs that a CPU attends in at once


class NodeAttention(nn.Module):
    """Node i attends to each node j. An MLP on (h_i, h_j, e_ij) gives each channel's weight.

    Args:
        dim: D.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        # The MLP's first layer is the sum of these three, so no triple is ever concatenated.
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim)
        self.edge_key = nn.Linear(dim, dim)
        self.weigh = nn.Linear(dim, dim, bias=False)  # the MLP's second layer
        self.value = nn.Linear(dim, dim)
        self.edge_value = nn.Linear(dim, dim)
        self.out = nn.Linear(dim, dim)

    def forward(self, nodes: Tensor, edges: Tensor, padding_bias: Tensor) -> Tensor:
        """The (B, N, D) update of the nodes."""
        hidden = self.query(nodes)[:, :, None] + self.key(nodes)[:, None] + self.edge_key(edges)
        weights = (self.weigh(hidden.relu()) + padding_bias[:, None, :, None]).softmax(2)
        values = self.value(nodes)[:, None] + self.edge_value(edges)
        return self.out((weights * values).sum(2))


class EdgeAttention(nn.Module):
    """Edge ij attends to the N edges from i and to the N edges to j.

    Each channel's weight comes from an MLP on both edges and on the node that they share.

    Args:
        dim: D.
        hidden_dim: H.
    """

    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__()
        # The MLP's first layer is the sum of query, key, and either subject or object.
        self.query = nn.Linear(dim, hidden_dim)
        self.key = nn.Linear(dim, hidden_dim)
        self.subject = nn.Linear(dim, hidden_dim)
        self.object = nn.Linear(dim, hidden_dim)
        self.weigh = nn.Linear(hidden_dim, hidden_dim, bias=False)  # the MLP's second layer
        self.value = nn.Linear(dim, hidden_dim)
        self.out = nn.Linear(hidden_dim, dim)

    def forward(self, nodes: Tensor, edges: Tensor, padding_bias: Tensor) -> Tensor:
        """The (B, N, N, D) update of the edges."""
        keys = self.key(edges)
        values = self.value(edges)
        keys_from_i = keys + self.subject(nodes)[:, :, None]
        keys_to_j = (keys + self.object(nodes)[:, None]).transpose(1, 2)
        inputs = (self.query(edges), keys_from_i, keys_to_j, values, padding_bias)
        graphs_per_chunk = max(1, TRIPLES_PER_CHUNK // nodes.shape[1] ** 3)
        return self.out(chunked(self._attend, graphs_per_chunk, *inputs, axis=0))

    def _attend(
        self,
        queries: Tensor,
        keys_from_i: Tensor,
        keys_to_j: Tensor,
        values: Tensor,
        padding_bias: Tensor,
    ) -> Tensor:
        hidden = _adjacent_edges(keys_from_i, keys_to_j).add_(queries[:, :, :, None]).relu_()
        logits = self.weigh(hidden) + padding_bias.tile(2)[:, None, None, :, None]
        return (logits.softmax(3) * _adjacent_edges(values, values.transpose(1, 2))).sum(3)


def _adjacent_edges(rows: Tensor, columns: Tensor) -> Tensor:
    """(B, N, N, 2N, H): at (i, j), `rows[:, i]` and then `columns[:, j]`."""
    return torch.cat(torch.broadcast_tensors(rows[:, :, None], columns[:, None]), 3)


class GraphTransformerLayer(nn.Module):
    """Updates the nodes and then the edges, each by attention and a feed-forward block.

    Args:
        dim: D.
        edge_dim: H.
        edge_attention: whether edges attend to one another.
    """

    def __init__(self, dim: int, edge_dim: int, edge_attention: bool) -> None:
        super().__init__()
        self.node_norm = nn.LayerNorm(dim)
        self.end_norm = nn.LayerNorm(dim)  # of the updated nodes, as the edges read them
        self.edge_norm = nn.LayerNorm(dim)
        self.node_attention = NodeAttention(dim)
        self.edge_attention = EdgeAttention(dim, edge_dim) if edge_attention else None
        self.ends = nn.Linear(dim, 2 * dim)  # what a node gives an edge as subject, and as object
        self.node_block = nn.Sequential(nn.LayerNorm(dim), mlp(dim, 2 * dim, dim))
        self.edge_block = nn.Sequential(nn.LayerNorm(dim), mlp(dim, 2 * dim, dim))

    def forward(self, nodes: Tensor, edges: Tensor, padding_bias: Tensor) -> tuple[Tensor, Tensor]:
        """The new states of the nodes and of the edges."""
        normed_edges = self.edge_norm(edges)
        nodes = nodes + self.node_attention(self.node_norm(nodes), normed_edges, padding_bias)
        nodes = nodes + self.node_block(nodes)

        normed_nodes = self.end_norm(nodes)
        subjects, objects = self.ends(normed_nodes).chunk(2, -1)
        edges = edges + subjects[:, :, None] + objects[:, None]
        if self.edge_attention is not None:
            edges = edges + self.edge_attention(normed_nodes, normed_edges, padding_bias)
        edges = edges + self.edge_block(edges)
        return nodes, edges


class GraphTransformer(nn.Module):
    """A stack of layers, and a last norm.

    Args:
        sgt_cfg: the config's MODEL.SGT.
    """

    def __init__(self, sgt_cfg: CfgNode) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GraphTransformerLayer(sgt_cfg.DIM, sgt_cfg.EDGE_DIM, sgt_cfg.EDGE_ATTENTION)
            for _ in range(sgt_cfg.LAYERS)
        )
        self.node_norm = nn.LayerNorm(sgt_cfg.DIM)
        self.edge_norm = nn.LayerNorm(sgt_cfg.DIM)

    def forward(self, nodes: Tensor, edges: Tensor, is_valid: Tensor) -> tuple[Tensor, Tensor]:
        """Run all layers.

        Args:
            nodes: (B, N, D).
            edges: (B, N, N, D).
            is_valid: (B, N) bool, False for padding.

        Returns:
            The new states of the nodes and of the edges, in the same shapes.
        """
        padding_bias = torch.where(is_valid, 0, -1e9)  # finite, as a graph may be all padding
        for layer in self.layers:
            nodes, edges = layer(nodes, edges, padding_bias)
        return self.node_norm(nodes), self.edge_norm(edges)
