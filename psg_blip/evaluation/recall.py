"""R@K and mR@K over a table of true triplets.

Each score takes weights for the images. Weights of 1 give the score itself, and a bootstrap's
counts give its resamples, so that both come from the same code.

B: sets of weights   I: images   P: predicates   T: true triplets
"""

import numpy as np
from scipy.sparse import csr_array

from .matching import DEFAULT_OPTIONS

KS = DEFAULT_OPTIONS.ks


class Recall:
    """Averages flags of the true triplets: first within each image, then over the images.

    Args:
        rows: (T,) of type TRIPLET_ROW.
        weights: (B, I) how often each image counts.
        num_predicates: P.
    """

    def __init__(self, rows: np.ndarray, weights: np.ndarray, num_predicates: int) -> None:
        self.extra_draws = weights - 1
        self.overall = _MeanOverImages(rows["image"], np.zeros(len(rows), int), 1, weights)
        self.by_predicate = _MeanOverImages(
            rows["image"], rows["predicate"], num_predicates, weights
        )

    def recall(self, is_hit: np.ndarray) -> np.ndarray:
        """(B,) R in percent, from (T,) flags. It is NaN where no image has a triplet."""
        return self.overall(is_hit)[:, 0]

    def predicate_recalls(self, is_hit: np.ndarray) -> np.ndarray:
        """(B, P) in percent, from (T,) flags. It is NaN for a predicate that does not occur."""
        return self.by_predicate(is_hit)

    def mean_recall(self, is_hit: np.ndarray) -> np.ndarray:
        """(B,) mR in percent, from (T,) flags: the mean over the predicates that occur.

        A plain resample hides most of the noise of a predicate that has one or two images, and
        those predicates make most of mR's noise. So each image gets its influence on mR, scaled
        to give an unbiased variance, and a resample adds that once for each extra draw.
        """
        images, predicates = self.by_predicate.cells
        shares = self.by_predicate.shares(is_hit)
        _, predicate_of, counts = np.unique(predicates, return_inverse=True, return_counts=True)
        recalls = np.bincount(predicate_of, shares) / counts
        mean_recall = recalls.mean()

        # One image cannot differ from its own mean, so it is measured from the mean of all.
        centres = np.where(counts > 1, recalls, mean_recall)
        scales = np.sqrt(counts * (counts - 1)).clip(min=1) * len(counts)
        deviations = (shares - centres[predicate_of]) / scales[predicate_of]
        influences = np.bincount(images, deviations, self.extra_draws.shape[1])
        return 100 * (mean_recall + self.extra_draws @ influences)

    def at(self, ranks: np.ndarray, ks: tuple[int, ...]) -> dict[str, np.ndarray]:
        """R@K and mR@K by name, each (B,), from the (T,) ranks at which triplets are recalled."""
        recalls = {f"R@{k}": self.recall(ranks < k) for k in ks}
        mean_recalls = {f"mR@{k}": self.mean_recall(ranks < k) for k in ks}
        return recalls | mean_recalls


class _MeanOverImages:
    """For each of G groups of triplets, the mean share of hits in the images that have any."""

    def __init__(
        self, images: np.ndarray, groups: np.ndarray, num_groups: int, weights: np.ndarray
    ) -> None:
        self.weights = weights
        self.shape = (weights.shape[1], num_groups)
        # A cell holds the triplets of one group in one image.
        keys = images.astype(np.int64) * num_groups + groups
        cells, self.cell_of, self.sizes = np.unique(keys, return_inverse=True, return_counts=True)
        self.cells = np.divmod(cells, num_groups)
        self.image_counts = self._weighted_sums(np.ones(len(cells)))  # (B, G)

    def __call__(self, is_hit: np.ndarray) -> np.ndarray:
        return 100 * divide(self._weighted_sums(self.shares(is_hit)), self.image_counts)

    def shares(self, is_hit: np.ndarray) -> np.ndarray:
        """The share of hits in each cell."""
        return np.bincount(self.cell_of, is_hit, len(self.sizes)) / self.sizes

    def _weighted_sums(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ csr_array((values, self.cells), self.shape)


def f_score(recall: np.ndarray, mean_recall: np.ndarray) -> np.ndarray:
    """F@K, the harmonic mean of R@K and mR@K. It is 0 where both are."""
    return np.nan_to_num(divide(2 * recall * mean_recall, recall + mean_recall))


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, with NaN where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
