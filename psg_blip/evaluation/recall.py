"""R@K and mR@K, under either protocol."""

from typing import Any

import numpy as np

from psg_blip.structures import SceneGraph

from .overlap import Overlap

KS = (20, 50, 100)


def openpsg_ranks(
    prediction: SceneGraph, truth: SceneGraph, overlap: Overlap
) -> tuple[np.ndarray, np.ndarray]:
    """The papers' protocol: IoU ≥ 0.5, every edge may score, and a repeated true triplet counts once."""
    triplets = np.unique(truth.edges, axis=0)
    close = (2 * overlap.shared >= overlap.union) & (overlap.shared > 0)
    return triplets[:, 2], _ranks(prediction, truth, triplets, close)


def single_mask_ranks(
    prediction: SceneGraph, truth: SceneGraph, overlap: Overlap
) -> tuple[np.ndarray, np.ndarray]:
    """Lorenz et al.'s: IoU > 0.5, one edge for a pair, and a repeated true triplet counts each time."""
    return truth.edges[:, 2], _ranks(
        prediction.one_edge_per_pair(), truth, truth.edges, 2 * overlap.shared > overlap.union
    )


def _ranks(
    prediction: SceneGraph, truth: SceneGraph, triplets: np.ndarray, close: np.ndarray
) -> np.ndarray:
    """For each true triplet, the place of the first edge that recalls it, or infinity."""
    matches, edges = (
        close & (prediction.labels[:, None] == truth.labels),
        prediction.edges[: max(KS)],
    )
    hits = (
        matches[edges[:, :1], triplets[:, 0]]
        & matches[edges[:, 1:2], triplets[:, 1]]
        & (edges[:, 2:] == triplets[:, 2])
    )
    return np.where(hits, np.arange(len(edges))[:, None], np.inf).min(0, initial=np.inf)


class Recall:
    """Sums of per-image recalls. A row is a predicate; the last row is all of them together."""

    def __init__(self, predicates: int) -> None:
        self.sums = np.zeros((predicates + 1, len(KS)))
        self.images = np.zeros(predicates + 1, np.int64)

    def add(self, predicates: np.ndarray, ranks: np.ndarray) -> None:
        members = predicates == np.arange(len(self.images))[:, None]
        members[-1] = True
        counts = members.sum(1)
        self.sums += members @ (ranks[:, None] < KS).astype(float) / np.maximum(counts, 1)[:, None]
        self.images += counts > 0

    def merge(self, other: "Recall") -> None:
        self.sums += other.sums
        self.images += other.images

    def row(self, index: int) -> dict[str, Any]:
        return {
            f"R@{k}": 100 * float(total / self.images[index])
            for k, total in zip(KS, self.sums[index], strict=True)
        }

    def occurring(self) -> list[int]:
        return np.flatnonzero(self.images[:-1]).tolist()

    def scores(self) -> dict[str, float]:
        rows = [self.row(index) for index in self.occurring()]
        return self.row(-1) | {
            f"mR@{k}": float(np.mean([row[f"R@{k}"] for row in rows])) for k in KS
        }
