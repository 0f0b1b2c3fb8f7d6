"""The class-pair frequency prior: what counting alone scores, given the true masks and classes."""

import numpy as np

from psg_blip.data.records import Record, Split, true_graph
from psg_blip.data.statistics import LabelStatistics
from psg_blip.structures import SceneGraph, Vocabulary

from .scorer import Scorer, Scores


class FrequencyPrior:
    """Gives each ordered pair of segments the commonest predicate of its classes.

    Pairs are ranked by how often such a pair had that predicate in training, unrelated pairs counted too.
    """

    def __init__(self, records: list[Record], vocabulary: Vocabulary) -> None:
        statistics = LabelStatistics(records, vocabulary)
        triplets, present = statistics.triplet_counts(), statistics.in_images("classes")
        pairs = present.T.astype(float) @ present - np.diag(present.sum(0, float))
        self.predicates, self.rates = triplets.argmax(-1), triplets.max(-1) / np.maximum(pairs, 1)

    def __call__(self, truth: SceneGraph) -> SceneGraph:
        s, o = np.nonzero(~np.eye(len(truth.labels), dtype=bool))
        pair = truth.labels[s], truth.labels[o]
        edges, rates = np.column_stack([s, o, self.predicates[pair]]), self.rates[pair]
        graph = SceneGraph(
            truth.vocabulary, truth.labels, truth.masks, edges, edge_scores=rates, mode="predcls"
        )
        return graph.select_edges(np.argsort(-rates, kind="stable"))


def score_prior(training: Split, test: Split) -> Scores:
    prior, scorer = (
        FrequencyPrior(training.records, training.vocabulary),
        Scorer(test.vocabulary, "predcls", test.held_out),
    )
    for record in test.records:
        truth = true_graph(record, test.vocabulary)
        scorer.add(prior(truth), truth)
    return scorer.scores(test)
