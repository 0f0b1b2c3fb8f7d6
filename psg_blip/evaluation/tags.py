"""The metrics of multi-label recognition, as ML-GCN's paper gives them. I: images   L: labels"""

from typing import Any

import numpy as np

from psg_blip.data.records import Split
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.modes import TAGGED


def average_precision(scores: np.ndarray, true: np.ndarray) -> float:
    """The mean, over the true images, of the precision among all that score as much. One with no score counts 0."""
    at_least = [len(x) - np.searchsorted(np.sort(x), scores[true]) for x in (scores[true], scores)]
    return float(np.mean(at_least[0] / at_least[1] * np.isfinite(scores[true])))


def precision_and_recall(chosen: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """From (I, L) flags: per class (C), over the labels that occur, and overall (O)."""
    right, said, there = (chosen & true).sum(0), chosen.sum(0), true.sum(0)
    per_class = (
        (right / np.maximum(said, 1))[there > 0].mean(),
        (right[there > 0] / there[there > 0]).mean(),
    )
    overall = right.sum() / max(said.sum(), 1), right.sum() / there.sum()
    return {
        prefix + name: 100 * float(value)
        for prefix, (p, r) in (("C", per_class), ("O", overall))
        for name, value in (("P", p), ("R", r), ("F1", 2 * p * r / (p + r or 1)))
    }


class TagScorer:
    def __init__(self, vocabulary: Vocabulary, mode: str) -> None:
        self.mode, self.all_names = mode, getattr(vocabulary, TAGGED[mode])
        self.names = list(dict.fromkeys(self.all_names))
        self.rows: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, prediction: SceneGraph, truth: SceneGraph) -> None:
        shown = {
            self.all_names[label]
            for label in (truth.labels if self.mode == "object_tags" else truth.edges[:, 2])
        }
        scores = np.array([prediction.tags.get(name, -np.inf) for name in self.names])
        self.rows.append((scores, np.array([name in shown for name in self.names])))

    def merge(self, other: "TagScorer") -> None:
        self.rows += other.rows

    def scores(self, split: Split, missing: int = 0) -> dict[str, Any]:
        scores, true = map(np.stack, zip(*self.rows, strict=True))
        per_tag = {
            name: {"images": int(flags.sum()), "AP": 100 * average_precision(column, flags)}
            for name, column, flags in zip(self.names, scores.T, true.T, strict=True)
            if flags.any()
        }
        chosen, places = scores > 0.5, np.argsort(-scores, axis=1, kind="stable").argsort(1)
        return {
            "mode": self.mode,
            "images": len(scores),
            "images_listed": len(split.listed),
            "images_missing": missing,
            "tags": {
                "mAP": float(np.mean([row["AP"] for row in per_tag.values()])),
                **precision_and_recall(chosen, true),
            },
            "tags_top3": precision_and_recall(chosen & (places < 3), true),
            "per_tag": per_tag,
        }
