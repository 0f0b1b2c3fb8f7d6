"""What counting alone makes of the expansion stage's questions. C: classes   P: predicates"""

import numpy as np

from psg_blip.data.records import Record
from psg_blip.data.statistics import LabelStatistics
from psg_blip.structures import Vocabulary

from .questions import NOBODY, Question, label_graph

# Chosen on a validation split of VRD: how many counts a coarser estimate is worth, and the weight of each clue.
SMOOTHING, NODE_SMOOTHING, NODE_WEIGHT, BESIDE_EDGES, EDGE_WEIGHT = 1.0, 10.0, 0.5, 0.2, 0.9


def _shares(counts: np.ndarray, coarser: np.ndarray | float, worth: float) -> np.ndarray:
    """Counts as a distribution over the last axis, drawn toward a coarser one."""
    counts = counts + worth * coarser
    return counts / counts.sum(-1, keepdims=True)


class CountedPrior:
    """A predicate's frequency for the pair of classes; for a class, naive Bayes over all that the question shows."""

    def __init__(self, records: list[Record], vocabulary: Vocabulary) -> None:
        statistics, classes = LabelStatistics(records, vocabulary), len(vocabulary.classes)
        triplets = statistics.triplet_counts()
        self.pairs = np.log(_shares(triplets, _shares(triplets.sum((0, 1)), 1, 1), SMOOTHING))

        overall = _shares(statistics.in_images("classes").sum(0), 1, 1)
        beside = np.zeros(
            (2, classes, classes)
        )  # whether another node keeps an edge, its class, the masked class
        for graph in (label_graph(record, vocabulary) for record in records):
            linked = np.zeros((len(graph.labels),) * 2, int)
            linked[graph.edges[:, 0], graph.edges[:, 1]] = linked[
                graph.edges[:, 1], graph.edges[:, 0]
            ] = 1
            masked, other = np.nonzero(~np.eye(len(linked), dtype=bool))
            keeps = linked.sum(1)[other] > linked[masked, other]
            np.add.at(beside, (keeps.astype(int), graph.labels[other], graph.labels[masked]), 1)
        ends = np.stack(
            [triplets.transpose(1, 2, 0), triplets.transpose(0, 2, 1)]
        )  # (2, C, P, C): the masked end last
        by_predicate = _shares(ends.sum(1, keepdims=True), overall, NODE_SMOOTHING)
        self.overall = np.log(overall)
        self.beside = np.log(_shares(beside, overall, NODE_SMOOTHING) / overall)
        self.ends = np.log(_shares(ends, by_predicate, NODE_SMOOTHING / 3) / overall)

    def predicates(self, question: Question) -> np.ndarray:
        """(P,) log-probabilities."""
        return self.pairs[tuple(question.graph.labels[list(question.focus)])]

    def classes(self, question: Question) -> np.ndarray:
        """(C,) scores."""
        labels, edges, node = question.graph.labels, question.graph.edges, question.focus[0]
        own, others = edges[:, :2] == node, np.flatnonzero(np.arange(len(labels)) != node)
        keeps = np.isin(others, edges[~own.any(1), :2]).astype(int)
        weight = BESIDE_EDGES if question.unknown == NOBODY else NODE_WEIGHT
        edge, end = np.nonzero(own & ~own.all(1, keepdims=True))
        clues = self.ends[end, labels[edges[edge, 1 - end]], edges[edge, 2]]
        return (
            self.overall
            + weight * self.beside[keeps, labels[others]].sum(0)
            + EDGE_WEIGHT * clues.sum(0)
        )
