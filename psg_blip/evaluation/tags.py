"""The metrics of multi-label recognition, as ML-GCN's paper gives them.

I: images   L: labels
"""

from typing import Any

import numpy as np

from psg_blip.data.records import Split
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.modes import TAGGED


def average_precision(scores: np.ndarray, is_true: np.ndarray) -> float:
    """One label's AP.

    Args:
        scores: (I,), with -inf for an image that has no score.
        is_true: (I,) whether the image has the label.

    Returns:
        The mean, over the true images, of the precision among all that score at least as much.
        A true image with no score counts 0.
    """
    true_scores = scores[is_true]
    precisions = _count_at_least(true_scores, true_scores) / _count_at_least(scores, true_scores)
    return float(np.mean(precisions * np.isfinite(true_scores)))


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(values) - np.searchsorted(np.sort(values), thresholds)


def precision_and_recall(is_predicted: np.ndarray, is_true: np.ndarray) -> dict[str, float]:
    """Precision, recall and F1, in percent.

    Args:
        is_predicted: (I, L) flags.
        is_true: (I, L) flags.

    Returns:
        CP, CR and CF1, which average over the labels that occur; and OP, OR and OF1, overall.
    """
    correct = (is_predicted & is_true).sum(0)
    predicted = is_predicted.sum(0)
    true = is_true.sum(0)
    occurs = true > 0

    class_precision = (correct / np.maximum(predicted, 1))[occurs].mean()
    class_recall = (correct[occurs] / true[occurs]).mean()
    overall_precision = correct.sum() / max(predicted.sum(), 1)
    overall_recall = correct.sum() / true.sum()
    per_class = _with_f1("C", class_precision, class_recall)
    return per_class | _with_f1("O", overall_precision, overall_recall)


def _with_f1(prefix: str, precision: float, recall: float) -> dict[str, float]:
    f1 = 2 * precision * recall / (precision + recall or 1)
    values = {"P": precision, "R": recall, "F1": f1}
    return {prefix + name: 100 * float(value) for name, value in values.items()}


class TagScorer:
    """Scores a tagger, as `Scorer` scores graphs.

    Args:
        vocabulary: the dataset's.
        mode: "object_tags" or "predicate_tags".
    """

    def __init__(self, vocabulary: Vocabulary, mode: str) -> None:
        self.mode = mode
        self.label_names = getattr(vocabulary, TAGGED[mode])
        self.names = list(dict.fromkeys(self.label_names))  # classes of one name are one tag
        self.predicted: list[np.ndarray] = []  # (L,) scores for each image
        self.true: list[np.ndarray] = []  # (L,) flags for each image

    def add(self, prediction: SceneGraph, truth: SceneGraph) -> None:
        """Score one image."""
        labels = truth.labels if self.mode == "object_tags" else truth.edges[:, 2]
        true_names = {self.label_names[label] for label in labels}
        self.predicted.append(np.array([prediction.tags.get(name, -np.inf) for name in self.names]))
        self.true.append(np.array([name in true_names for name in self.names]))

    def merge(self, other: "TagScorer") -> None:
        """Add the images that another process has scored."""
        self.predicted += other.predicted
        self.true += other.true

    def scores(self, split: Split, missing: int = 0) -> dict[str, Any]:
        """The content of a metrics file. `missing` of the images had no prediction."""
        scores = np.stack(self.predicted)
        is_true = np.stack(self.true)
        per_tag = {}
        for label in np.flatnonzero(is_true.any(0)):
            per_tag[self.names[label]] = {
                "images": int(is_true[:, label].sum()),
                "AP": 100 * average_precision(scores[:, label], is_true[:, label]),
            }
        mean_ap = float(np.mean([row["AP"] for row in per_tag.values()]))
        is_predicted = scores > 0.5
        ranks = np.argsort(-scores, axis=1, kind="stable").argsort(1)
        return {
            "mode": self.mode,
            "images": len(scores),
            "images_listed": len(split.listed),
            "images_missing": missing,
            "tags": {"mAP": mean_ap, **precision_and_recall(is_predicted, is_true)},
            "tags_top3": precision_and_recall(is_predicted & (ranks < 3), is_true),
            "per_tag": per_tag,
        }
