"""From a dataset's records to the expansion stage's samples. No photo or PNG is read."""

from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record, Split
from psg_blip.structures import SceneGraph

from .masking import (
    MaskedGraph,
    label_graph,
    mask_class,
    mask_edges,
    mask_relation,
    related_pairs,
    without_classes_of,
    without_pairs,
)
from .seeding import scoring_rng
from .subgraphs import max_nodes_of, neighbourhood

# For training. They were chosen on a validation split of VRD.
KEEP_NODE_PROB = 0.93
MASK_NODE_PROB = 0.2  # that a graph has one node's class and edges masked
MASK_EDGES_PROB = 0.05  # that it has only one node's edges masked
MASK_RATIO = 0.6  # in the other graphs, it is split at random between relations and classes

SWAP_PROB = 0.05  # for scoring: that a predicate is swapped for a wrong one


class MaskingTrainingMapper:
    """Takes a random part of a record's graph, and masks some of its labels at random."""

    def __init__(self, cfg: CfgNode) -> None:
        self.vocabulary = model_vocabulary(cfg)
        self.max_nodes = max_nodes_of(cfg)

    def __call__(self, record: Record, rng: np.random.Generator) -> Record:
        """The sample has the part as its "graph", and a `MaskedGraph` of it as "masked_graph"."""
        graph = label_graph(record, self.vocabulary)
        centre = int(rng.integers(len(graph.labels)))
        nodes = rng.permutation(neighbourhood(graph, [centre], self.max_nodes))
        num_kept = max(1, rng.binomial(len(nodes), KEEP_NODE_PROB))
        graph = graph.select_nodes(nodes[:num_kept])
        return {"image_id": record["image_id"], "graph": graph, "masked_graph": _mask(graph, rng)}


def _mask(graph: SceneGraph, rng: np.random.Generator) -> MaskedGraph:
    """The nodes are shuffled, so the first ones are a random choice."""
    draw = rng.random()
    if draw < MASK_NODE_PROB:
        return mask_class(graph, 0, edges_visible=False)
    if draw < MASK_NODE_PROB + MASK_EDGES_PROB:
        return mask_edges(graph, 0)

    relation_ratio = rng.uniform(0, MASK_RATIO)
    pairs = related_pairs(graph)
    graph = without_pairs(graph, pairs[rng.random(len(pairs)) < relation_ratio])
    num_classes_masked = rng.binomial(len(graph.labels), MASK_RATIO - relation_ratio)
    return MaskedGraph(without_classes_of(graph, np.arange(num_classes_masked)))


class MaskingScoringMapper:
    """Masks each relation and each node of a record in turn.

    Args:
        cfg: unused. Every scoring mapper is built with it.
        split: the dataset that is scored.
    """

    def __init__(self, cfg: CfgNode, split: Split) -> None:
        self.vocabulary = split.vocabulary
        self.predicate_counts = np.array(split.training_counts)

    def __call__(self, record: Record) -> Record:
        """Make the sample of a record with E edges and N nodes.

        Returns:
            The "graph"; "swapped", a copy with a few wrong predicates; and "masked_graphs". Those
            are E for the relations, N for the classes with their edges masked, N with their edges
            visible and, if any predicate was swapped, E for the relations of the copy.
        """
        graph = label_graph(record, self.vocabulary)
        swapped = swap_predicates(graph, self.predicate_counts, scoring_rng(record))
        pairs = graph.edges[:, :2].tolist()
        nodes = range(len(graph.labels))

        masked_graphs = [mask_relation(graph, *pair) for pair in pairs]
        masked_graphs += [mask_class(graph, node, edges_visible=False) for node in nodes]
        masked_graphs += [mask_class(graph, node, edges_visible=True) for node in nodes]
        if (swapped.edges != graph.edges).any():
            masked_graphs += [mask_relation(swapped, *pair) for pair in pairs]
        return {"graph": graph, "swapped": swapped, "masked_graphs": masked_graphs}


def swap_predicates(graph: SceneGraph, counts: np.ndarray, rng: np.random.Generator) -> SceneGraph:
    """Add label noise: give some edges a predicate that their pair does not have.

    Args:
        graph: the true graph.
        counts: (predicates,). A wrong predicate is drawn in proportion to its count.
        rng: the source of the draws.

    Returns:
        A copy of the graph.
    """
    edges = graph.edges.copy()
    for edge in np.flatnonzero(rng.random(len(edges)) < SWAP_PROB):
        is_same_pair = (graph.edges[:, :2] == edges[edge, :2]).all(1)
        weights = counts.astype(float)
        weights[graph.edges[is_same_pair, 2]] = 0
        if weights.any():
            edges[edge, 2] = rng.choice(len(weights), p=weights / weights.sum())
    return replace(graph, edges=edges)
