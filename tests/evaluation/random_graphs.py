"""Random truths, and predictions with every kind of fault, on images of one row."""

import numpy as np

from psg_blip.data.records import Split
from psg_blip.evaluation import RecallOptions, Scorer
from tests.helpers import ROOT, WORDS, graph_of

KS = (1, 3, 8)
WIDTH = 40
SEEN = frozenset((s, o, p) for s in range(4) for o in range(4) for p in range(3) if (s + o + p) % 3)


def random_edges(rng, nodes, count):
    return np.column_stack([rng.integers(nodes, size=(count, 2)), rng.integers(3, size=count)])


def random_image(rng):
    """A prediction and its truth. Pixels change hands, so that masks and boxes disagree."""
    pixels = np.repeat(np.arange(5), WIDTH // 5)
    labels = rng.integers(4, size=5)
    masks = [[pixels == node] for node in range(5)]
    truth = graph_of(labels, masks, random_edges(rng, 5, rng.integers(1, 9)))

    shifted = np.roll(pixels, rng.integers(3))
    noisy = np.where(rng.random(WIDTH) < 0.15, rng.integers(-3, 5, WIDTH), shifted)
    order = rng.permutation(5)
    predicted_labels = np.where(rng.random(5) < 0.2, rng.integers(4, size=5), labels)[order]
    true_edges = truth.edges[rng.random(len(truth.edges)) < 0.6]
    true_edges[:, :2] = np.argsort(order)[true_edges[:, :2]]
    edges = rng.permutation(np.vstack([true_edges, random_edges(rng, 5, rng.integers(12))]))
    return graph_of(predicted_labels, [[noisy == node] for node in order], edges), truth


def random_images(count=24, seed=0):
    rng = np.random.default_rng(seed)
    return [random_image(rng) for _ in range(count)]


def scores_of(images, **options):
    scorer = Scorer(WORDS, options=RecallOptions(KS, **options))
    for prediction, truth in images:
        scorer.add(prediction, truth)
    return scorer.scores(Split(WORDS, [], set(), ROOT, [1, 2, 3], training_triplets=SEEN))
