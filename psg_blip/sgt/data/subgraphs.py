"""Cuts a graph that is over the node limit into parts which keep related nodes together."""

import math
from collections.abc import Sequence

import networkx as nx
import numpy as np
from detectron2.config import CfgNode

from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError

NODE_LIMITS = range(2, 129)


def max_nodes_of(cfg: CfgNode) -> int:
    """The most nodes that the transformer takes at once. Edge attention grows as their cube."""
    max_nodes = cfg.MODEL.SGT.MOST_NODES
    if max_nodes not in NODE_LIMITS:
        raise PsgError(
            f"MODEL.SGT.MOST_NODES must be from {NODE_LIMITS[0]} to {NODE_LIMITS[-1]}, "
            f"not {max_nodes}"
        )
    return max_nodes


def neighbourhood(graph: SceneGraph, nodes: Sequence[int], max_nodes: int) -> np.ndarray:
    """The sorted indices of `nodes` and of those nearest to them, at most `max_nodes` in all."""
    if len(graph.labels) <= max_nodes:
        return np.arange(len(graph.labels))
    return np.sort(_breadth_first_order(graph, nodes)[:max_nodes])


def partition(graph: SceneGraph, max_nodes: int) -> list[np.ndarray]:
    """Split the nodes into as few parts of about equal size as `max_nodes` allows.

    Returns:
        The sorted node indices of each part. A graph with no node has no part.
    """
    num_nodes = len(graph.labels)
    if num_nodes == 0:
        return []
    if num_nodes <= max_nodes:
        return [np.arange(num_nodes)]
    parts = np.array_split(_breadth_first_order(graph, []), math.ceil(num_nodes / max_nodes))
    return [np.sort(part) for part in parts]


def _breadth_first_order(graph: SceneGraph, sources: Sequence[int]) -> list[int]:
    """All nodes: `sources`, then those they lead to, nearest first, then each other component."""
    undirected = nx.Graph(graph.edges[:, :2].tolist())
    undirected.add_nodes_from(range(len(graph.labels)))
    order = dict.fromkeys(sources)  # an ordered set

    def visit(starts: list[int]) -> None:
        for layer in nx.bfs_layers(undirected, starts):
            order.update(dict.fromkeys(layer))

    visit(list(order))
    for node in range(len(graph.labels)):
        if node not in order:
            visit([node])
    return list(order)
