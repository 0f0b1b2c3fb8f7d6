"""The baseline of the expansion stage, which only counts the training set.

C: classes   P: predicates
"""

import numpy as np

from psg_blip.data.records import Record
from psg_blip.data.statistics import LabelStatistics
from psg_blip.sgt.data.masking import NO_NODE, MaskedGraph, label_graph
from psg_blip.structures import Vocabulary

# These were chosen on a validation split of VRD. First, the pseudo-counts of the smoothing.
PREDICATE_SMOOTHING = 1.0
CLASS_SMOOTHING = 10.0
# Then the weight of each kind of evidence for a masked class.
NODE_WEIGHT = 0.5  # of another node's class, when the masked node's edges are masked too
NODE_WEIGHT_WITH_EDGES = 0.2  # the same, when they are visible
EDGE_WEIGHT = 0.9  # of each of those edges


class FrequencyPrior:
    """Predicts a predicate by its frequency for the two classes, and a class by naive Bayes.

    Args:
        records: the training set.
        vocabulary: its classes and predicates.
    """

    def __init__(self, records: list[Record], vocabulary: Vocabulary) -> None:
        statistics = LabelStatistics(records, vocabulary)
        triplets = statistics.triplet_counts()  # (subject's C, object's C, P)
        predicate_probs = _smoothed(triplets.sum((0, 1)), 1, 1)
        self.log_predicate_probs = np.log(_smoothed(triplets, predicate_probs, PREDICATE_SMOOTHING))

        class_probs = _smoothed(statistics.in_images("classes").sum(0), 1, 1)
        self.log_class_probs = np.log(class_probs)

        # Each table of evidence holds log(P(masked class | evidence) / P(masked class)).
        given_node = _smoothed(_count_node_pairs(records, vocabulary), class_probs, CLASS_SMOOTHING)
        self.node_evidence = np.log(given_node / class_probs)

        # (2, C, P, C): whether the masked node is the object, the other node's class, the
        # predicate, and the masked class.
        edge_counts = np.stack([triplets.transpose(1, 2, 0), triplets.transpose(0, 2, 1)])
        given_predicate = _smoothed(edge_counts.sum(1, keepdims=True), class_probs, CLASS_SMOOTHING)
        given_edge = _smoothed(edge_counts, given_predicate, CLASS_SMOOTHING / 3)
        self.edge_evidence = np.log(given_edge / class_probs)

    def predicate_scores(self, masked: MaskedGraph) -> np.ndarray:
        """(P,): the log-probabilities of the target pair's predicate."""
        subject_class, object_class = masked.graph.labels[list(masked.target)]
        return self.log_predicate_probs[subject_class, object_class]

    def class_scores(self, masked: MaskedGraph) -> np.ndarray:
        """(C,): scores for the target node's class. They are not normalised."""
        labels = masked.graph.labels
        edges = masked.graph.edges
        node = masked.target[0]
        is_target = edges[:, :2] == node  # (edges, 2): as the subject, and as the object

        others = np.flatnonzero(np.arange(len(labels)) != node)
        has_other_edge = np.isin(others, edges[~is_target.any(1), :2]).astype(int)
        from_nodes = self.node_evidence[has_other_edge, labels[others]].sum(0)

        is_self_loop = is_target.all(1, keepdims=True)
        rows, roles = np.nonzero(is_target & ~is_self_loop)
        neighbours = edges[rows, 1 - roles]
        from_edges = self.edge_evidence[roles, labels[neighbours], edges[rows, 2]].sum(0)

        node_weight = NODE_WEIGHT_WITH_EDGES if masked.isolated_node == NO_NODE else NODE_WEIGHT
        return self.log_class_probs + node_weight * from_nodes + EDGE_WEIGHT * from_edges


def _smoothed(counts: np.ndarray, fallback: np.ndarray | float, pseudo_count: float) -> np.ndarray:
    """Counts as a distribution over the last axis, drawn toward the `fallback` distribution."""
    counts = counts + pseudo_count * fallback
    return counts / counts.sum(-1, keepdims=True)


def _count_node_pairs(records: list[Record], vocabulary: Vocabulary) -> np.ndarray:
    """Count the classes that occur together in a graph, taking each node as the masked one.

    Returns:
        (2, C, C): whether the other node has an edge that does not lead to the masked node, the
        other node's class, and the masked class.
    """
    counts = np.zeros((2, len(vocabulary.classes), len(vocabulary.classes)))
    for record in records:
        graph = label_graph(record, vocabulary)
        subjects, objects, _ = graph.edges.T
        is_linked = np.zeros((len(graph.labels), len(graph.labels)), int)
        is_linked[subjects, objects] = 1
        is_linked[objects, subjects] = 1
        masked, other = np.nonzero(~np.eye(len(graph.labels), dtype=bool))
        has_other_edge = is_linked.sum(1)[other] > is_linked[masked, other]
        index = (has_other_edge.astype(int), graph.labels[other], graph.labels[masked])
        np.add.at(counts, index, 1)
    return counts
