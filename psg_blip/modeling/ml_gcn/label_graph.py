"""The graph over the labels on which ML-GCN convolves. It is counted once, and not learned.

L: labels   P: predicates
"""

import numpy as np

from psg_blip.data.statistics import LabelStatistics


def cooccurrence(statistics: LabelStatistics, kind: str) -> np.ndarray:
    """The paper's conditional probabilities.

    Args:
        statistics: of the training set.
        kind: "classes" or "predicates".

    Returns:
        (L, L): at (i, j), the fraction of the images with label i that also have label j.
    """
    is_present = np.minimum(statistics.in_images(kind), 1)
    together = (is_present.T @ is_present).astype(float)
    return together / np.maximum(together.diagonal()[:, None], 1)


def predicate_similarity(statistics: LabelStatistics) -> np.ndarray:
    """(P, P): the cosine between two predicates' histograms of subject and object classes."""
    subjects, objects, predicates = statistics.triplets.T
    num_classes = len(statistics.vocabulary.classes)
    histograms = np.zeros((len(statistics.vocabulary.predicates), 2 * num_classes))
    np.add.at(histograms, (predicates, subjects), 1)
    np.add.at(histograms, (predicates, objects + num_classes), 1)
    histograms /= np.maximum(np.linalg.norm(histograms, axis=1, keepdims=True), 1)
    return histograms @ histograms.T


def adjacency(strengths: np.ndarray, threshold: float, neighbour_weight: float) -> np.ndarray:
    """The paper's re-weighted correlation matrix, symmetrically normalised.

    Args:
        strengths: (L, L), how strongly label i points to label j.
        threshold: τ. Label j is a neighbour of label i if the strength reaches it.
        neighbour_weight: p. A label's neighbours share this weight equally, and it keeps 1 − p.

    Returns:
        (L, L).
    """
    identity = np.eye(len(strengths))
    links = (strengths >= threshold) * (1 - identity)
    num_neighbours = np.maximum(links.sum(1, keepdims=True), 1)
    weights = neighbour_weight * links / num_neighbours + (1 - neighbour_weight) * identity
    scale = weights.sum(1) ** -0.5
    return scale[:, None] * weights * scale
