"""Graphs with something masked. What is masked is gone from the graph, so the model has no way to read it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record, true_graph
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap

from .embedding import HIDDEN, node_limit
from .parts import around

NOBODY = -1
# Training. Chosen on a validation split of VRD.
NODES_KEPT = 0.93
ASK_CLASS, ASK_EDGES = (
    0.2,
    0.05,
)  # the shares of graphs in which one node's row and column are masked
MASKED = (
    0.6  # in the others, this share is split at random between the related pairs and the classes
)


class Question(NamedTuple):
    graph: SceneGraph
    focus: tuple[int, int] = (0, 0)  # the pair, or twice the node, that is asked about
    unknown: int = NOBODY  # the node whose whole row and column are masked

    def within(self, limit: int) -> tuple["Question", np.ndarray]:
        """With at most `limit` nodes, chosen by what the question shows; and which those are."""
        nodes = around(self.graph, self.focus, limit)
        if len(nodes) == len(self.graph.labels):
            return self, nodes
        s, o = np.searchsorted(nodes, self.focus).tolist()
        return Question(
            self.graph.select_nodes(nodes), (s, o), NOBODY if self.unknown == NOBODY else s
        ), nodes


def no_masks(count: int) -> IdMap:
    return IdMap(np.zeros((1, 1), np.int32), np.ones(count, np.int32))


def label_graph(record: Record, vocabulary: Vocabulary) -> SceneGraph:
    """A record's graph, without reading its PNG."""
    return true_graph(record, vocabulary, no_masks(len(record["segments_info"])))


def _pair_keys(pairs: np.ndarray) -> np.ndarray:
    """One number for each pair of nodes, in either order."""
    return pairs.min(1) << 16 | pairs.max(1)


def without_pairs(graph: SceneGraph, pairs: Sequence[Sequence[int]] | np.ndarray) -> SceneGraph:
    """A pair's other predicates and its opposite edges would give a relation away, so they go with it."""
    gone = _pair_keys(np.reshape(pairs, (-1, 2)))
    return graph.select_edges((_pair_keys(graph.edges[:, :2])[:, None] != gone).all(1))


def _with_hidden(graph: SceneGraph, nodes: int | np.ndarray) -> SceneGraph:
    labels = graph.labels.copy()
    labels[nodes] = HIDDEN
    return replace(graph, labels=labels)


def about_relation(graph: SceneGraph, s: int, o: int) -> Question:
    return Question(without_pairs(graph, [(s, o)]), (s, o))


def about_edges(graph: SceneGraph, node: int) -> Question:
    return Question(graph.select_edges((graph.edges[:, :2] != node).all(1)), (node, node), node)


def about_class(graph: SceneGraph, node: int, edges_visible: bool) -> Question:
    graph = _with_hidden(graph, node)
    return Question(graph, (node, node)) if edges_visible else about_edges(graph, node)


class QuestionMapper:
    """Gives a random part of a record's "graph", and a "question": that part with labels masked at random."""

    def __init__(self, cfg: CfgNode) -> None:
        self.vocabulary, self.limit = model_vocabulary(cfg), node_limit(cfg)

    def __call__(self, record: Record, rng: np.random.Generator) -> Record:
        graph = label_graph(record, self.vocabulary)
        nodes = around(graph, [int(rng.integers(len(graph.labels)))], self.limit)
        # Shuffled, so the first nodes are a random choice.
        graph = graph.select_nodes(
            rng.permutation(nodes)[: max(1, rng.binomial(len(nodes), NODES_KEPT))]
        )
        if (kind := rng.random()) < ASK_CLASS + ASK_EDGES:
            question = (
                about_class(graph, 0, edges_visible=False)
                if kind < ASK_CLASS
                else about_edges(graph, 0)
            )
        else:
            pairs = graph.edges[:, :2][
                np.unique(_pair_keys(graph.edges[:, :2]), return_index=True)[1]
            ]
            share = rng.uniform(0, MASKED)
            shown = without_pairs(graph, pairs[rng.random(len(pairs)) < share])
            question = Question(
                _with_hidden(shown, np.arange(rng.binomial(len(graph.labels), MASKED - share)))
            )
        return {"image_id": record["image_id"], "graph": graph, "question": question}
