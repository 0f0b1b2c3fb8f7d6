"""Graphs over the node limit, in parts that keep related nodes together."""

from collections.abc import Sequence

import networkx as nx
import numpy as np

from psg_blip.structures import SceneGraph


def _by_distance(graph: SceneGraph, first: Sequence[int]) -> list[int]:
    """All nodes: `first`, then those that edges lead to from them, nearest first; then each other island."""
    links, order = nx.Graph(graph.edges[:, :2].tolist()), dict.fromkeys(first)
    links.add_nodes_from(range(len(graph.labels)))
    for sources in (list(order), *([node] for node in range(len(graph.labels)))):
        if sources and (sources[0] in first or sources[0] not in order):
            order |= dict.fromkeys(
                node for layer in nx.bfs_layers(links, sources) for node in layer
            )
    return list(order)


def around(graph: SceneGraph, nodes: Sequence[int], limit: int) -> np.ndarray:
    """At most `limit` nodes, in their order: these, and those nearest to them."""
    count = len(graph.labels)
    return np.arange(count) if count <= limit else np.sort(_by_distance(graph, nodes)[:limit])


def parts(graph: SceneGraph, limit: int) -> list[np.ndarray]:
    """Each node is in one part. They are as few as can be, and about equal. A graph with no node has none."""
    if (count := len(graph.labels)) <= limit:
        return [np.arange(count)] * bool(count)
    return [np.sort(part) for part in np.array_split(_by_distance(graph, []), -(-count // limit))]
