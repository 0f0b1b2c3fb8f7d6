"""Graphs with a class or some relations masked: the input of the expansion stage.

What is masked is removed from the graph, so the model has no way to read it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from psg_blip.data.records import Record, true_graph
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap

from .subgraphs import neighbourhood

MASKED_CLASS = -1  # the label of a node whose class is masked
NO_NODE = -1


class MaskedGraph(NamedTuple):
    """A graph, and the place in it at which a prediction is wanted."""

    graph: SceneGraph
    target: tuple[int, int] = (0, 0)  # a subject and an object, or one node twice
    isolated_node: int = NO_NODE  # the target node, if all of its edges are masked

    def cropped(self, max_nodes: int) -> tuple["MaskedGraph", np.ndarray]:
        """Keep the nodes nearest to the target, by the edges that are not masked.

        Returns:
            The graph with at most `max_nodes` nodes, and the indices that they have in this one.
        """
        nodes = neighbourhood(self.graph, self.target, max_nodes)
        if len(nodes) == len(self.graph.labels):
            return self, nodes
        subject, object_ = np.searchsorted(nodes, self.target).tolist()
        isolated_node = NO_NODE if self.isolated_node == NO_NODE else subject
        return MaskedGraph(self.graph.select_nodes(nodes), (subject, object_), isolated_node), nodes


def empty_masks(count: int) -> IdMap:
    """Masks with no pixels, for a graph of which only the labels matter."""
    return IdMap(np.zeros((1, 1), np.int32), np.ones(count, np.int32))


def label_graph(record: Record, vocabulary: Vocabulary) -> SceneGraph:
    """A record's graph with empty masks. Its PNG is not read."""
    return true_graph(record, vocabulary, empty_masks(len(record["segments_info"])))


def mask_relation(graph: SceneGraph, subject: int, object_: int) -> MaskedGraph:
    """Mask what lies between two nodes, so that the predicate can be predicted."""
    return MaskedGraph(without_pairs(graph, [(subject, object_)]), (subject, object_))


def mask_edges(graph: SceneGraph, node: int) -> MaskedGraph:
    """Mask all edges of a node, so that they can be predicted."""
    is_kept = (graph.edges[:, :2] != node).all(1)
    return MaskedGraph(graph.select_edges(is_kept), (node, node), isolated_node=node)


def mask_class(graph: SceneGraph, node: int, edges_visible: bool) -> MaskedGraph:
    """Mask the class of a node and, unless `edges_visible`, its edges too."""
    graph = without_classes_of(graph, node)
    return MaskedGraph(graph, (node, node)) if edges_visible else mask_edges(graph, node)


def without_classes_of(graph: SceneGraph, nodes: int | np.ndarray) -> SceneGraph:
    """The graph with MASKED_CLASS as the label of these nodes."""
    labels = graph.labels.copy()
    labels[nodes] = MASKED_CLASS
    return replace(graph, labels=labels)


def without_pairs(graph: SceneGraph, pairs: Sequence[Sequence[int]] | np.ndarray) -> SceneGraph:
    """The graph without any edge between the two nodes of each pair.

    A pair's other predicates, or its edges in the other direction, would give a relation away.
    """
    masked_ids = _pair_ids(np.reshape(pairs, (-1, 2)))
    edge_ids = _pair_ids(graph.edges[:, :2])
    return graph.select_edges((edge_ids[:, None] != masked_ids).all(1))


def related_pairs(graph: SceneGraph) -> np.ndarray:
    """(pairs, 2): each pair of nodes that has an edge in either direction, once."""
    pairs = graph.edges[:, :2]
    _, first = np.unique(_pair_ids(pairs), return_index=True)
    return pairs[first]


def _pair_ids(pairs: np.ndarray) -> np.ndarray:
    """One number for each pair of nodes, which is the same in either order."""
    return pairs.min(1) * 2**16 + pairs.max(1)
