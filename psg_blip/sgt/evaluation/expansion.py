"""The expansion stage's scores, beside those of the frequency prior."""

from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from scipy.stats import rankdata

from psg_blip.data.records import Record, Split

from .evaluator import Measurements, ScoreTable, StageEvaluator, mean_or_none, training_records
from .prior import FrequencyPrior

# The tests that rank the true label, in the order of the scoring mapper's masked graphs.
RANKING_TESTS = ("relation", "object_edges_hidden", "object_edges_visible")
MODEL = ""  # the suffixes of the scores' names
PRIOR = "_prior"


class ExpansionEvaluator(StageEvaluator):
    """Ranks each masked label, and tries to find the predicates that were swapped."""

    def __init__(self, cfg: CfgNode, split: Split, folder: Path) -> None:
        super().__init__(cfg, split, folder)
        self.prior = FrequencyPrior(training_records(cfg, split), split.vocabulary)

    def measure(self, sample: Record, output: Record) -> Measurements:
        """The rank of each true label, and the surprise of each predicate of the swapped graph."""
        classes = sample["graph"].labels
        predicates = sample["graph"].edges[:, 2]
        noisy_predicates = sample["swapped"].edges[:, 2]
        true_labels = dict(zip(RANKING_TESTS, (predicates, classes, classes), strict=True))
        measurements = {f"{test}/true": labels for test, labels in true_labels.items()}
        measurements["is_swapped"] = noisy_predicates != predicates

        for suffix, scores in self._label_scores(sample, output).items():
            start = 0
            for test, labels in true_labels.items():
                test_scores = np.array(scores[start : start + len(labels)])
                measurements[test + suffix] = true_label_ranks(test_scores, labels)
                start += len(labels)
            # If nothing was swapped, the swapped graph is the true one, and was not run again.
            noisy_scores = np.array(scores[start:] or scores[: len(predicates)])
            surprise = -noisy_scores[np.arange(len(predicates)), noisy_predicates]
            measurements["surprise" + suffix] = surprise
        return measurements

    def summarise(self, measurements: Measurements) -> ScoreTable:
        """The ranking scores of each test, and the AUROC of finding the swaps."""
        table = {}
        for test in RANKING_TESTS:
            for suffix in (MODEL, PRIOR):
                ranks = measurements[test + suffix]
                table[test + suffix] = rank_scores(ranks, measurements[f"{test}/true"])
        for suffix in (MODEL, PRIOR):
            score = auroc(measurements["surprise" + suffix], measurements["is_swapped"])
            table["swapped" + suffix] = {"AUROC": score}
        return table

    def _label_scores(self, sample: Record, output: Record) -> dict[str, list[np.ndarray]]:
        """For each masked graph, the model's and the prior's scores of the candidate labels."""
        num_edges = len(sample["graph"].edges)
        class_tests = range(num_edges, num_edges + 2 * len(sample["graph"].labels))
        model_scores = []
        prior_scores = []
        for index, masked in enumerate(sample["masked_graphs"]):
            prediction = output["predictions"][index]
            if index in class_tests:
                model_scores.append(prediction.class_log_probs)
                prior_scores.append(self.prior.class_scores(masked))
            else:
                model_scores.append(prediction.predicate_log_probs)
                prior_scores.append(self.prior.predicate_scores(masked))
        return {MODEL: model_scores, PRIOR: prior_scores}


def true_label_ranks(scores: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """Rank each row's true label. Labels with equal scores keep their order.

    Args:
        scores: (rows, labels).
        true_labels: (rows,).

    Returns:
        (rows,), where 1 is the best.
    """
    best_first = np.argsort(-scores, axis=1, kind="stable")
    return 1 + (best_first == true_labels[:, None]).argmax(1)


def rank_scores(ranks: np.ndarray, true_labels: np.ndarray) -> dict[str, float | None]:
    """Summarise ranks.

    Args:
        ranks: (rows,), counted from 1.
        true_labels: (rows,).

    Returns:
        The mean rank "rAVG", and "Hit@1" and "Hit@5" in percent. With an "m" before it, each is
        averaged over the true labels that occur.
    """
    per_row = {"rAVG": ranks, "Hit@1": 100 * (ranks <= 1), "Hit@5": 100 * (ranks <= 5)}
    scores = {name: mean_or_none(values) for name, values in per_row.items()}
    for name, values in per_row.items():
        per_label = [values[true_labels == label].mean() for label in np.unique(true_labels)]
        scores["m" + name] = mean_or_none(np.array(per_label))
    return scores


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> float | None:
    """The probability, in percent, that a positive scores over a negative. A tie counts half."""
    num_positives = int(is_positive.sum())
    num_negatives = len(is_positive) - num_positives
    if not num_positives or not num_negatives:
        return None
    mean_negatives_below = rankdata(scores)[is_positive].mean() - (num_positives + 1) / 2
    return 100 * float(mean_negatives_below) / num_negatives
