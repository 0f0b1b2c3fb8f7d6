"""The class-pair frequency prior: what counting alone scores, given the true masks and classes."""

import numpy as np

from psg_blip.data.records import Record, Split, true_graph
from psg_blip.data.statistics import LabelStatistics
from psg_blip.structures import SceneGraph, Vocabulary

from .scorer import Scorer, Scores


class FrequencyPrior:
    """Gives each ordered pair of segments the commonest predicate of its two classes.

    A pair's score is how often such a pair had that predicate in training, where the pairs with no
    relation count too.

    Args:
        records: the training images.
        vocabulary: their classes and predicates.
    """

    def __init__(self, records: list[Record], vocabulary: Vocabulary) -> None:
        statistics = LabelStatistics(records, vocabulary)
        triplet_counts = statistics.triplet_counts()  # (classes, classes, predicates)
        class_counts = statistics.in_images("classes").astype(float)  # (images, classes)
        pair_counts = class_counts.T @ class_counts - np.diag(class_counts.sum(0))
        self.predicates = triplet_counts.argmax(-1)
        self.rates = triplet_counts.max(-1) / np.maximum(pair_counts, 1)

    def __call__(self, segments: SceneGraph) -> SceneGraph:
        """A graph with the same masks and classes, and an edge for each pair, best first."""
        pairs = np.argwhere(~np.eye(len(segments.labels), dtype=bool))
        subject_classes, object_classes = segments.labels[pairs].T
        rates = self.rates[subject_classes, object_classes]
        graph = SceneGraph(
            segments.vocabulary,
            segments.labels,
            segments.masks,
            edges=np.column_stack([pairs, self.predicates[subject_classes, object_classes]]),
            edge_scores=rates,
            mode="predcls",
        )
        return graph.select_edges(np.argsort(-rates, kind="stable"))


def score_prior(training: Split, test: Split) -> Scores:
    """The PredCls scores on `test` of the prior that is counted on `training`."""
    prior = FrequencyPrior(training.records, training.vocabulary)
    scorer = Scorer(test.vocabulary, "predcls", test.held_out)
    for record in test.records:
        truth = true_graph(record, test.vocabulary)
        scorer.add(prior(truth), truth)
    return scorer.scores(test)
