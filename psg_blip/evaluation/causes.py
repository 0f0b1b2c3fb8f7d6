"""Why each true triplet was missed, and what mending each cause alone would bring.

T: true triplets   P: predicates
"""

from typing import NamedTuple

import numpy as np

from psg_blip.structures import SceneGraph

from .matching import DEFAULT_OPTIONS, NEVER, Matching, RecallOptions, match
from .recall import Recall

HIT = "hit"
# A missed triplet gets the first of these that applies.
CAUSES = {
    "not_found": "subject or object not found",
    "wrong_class": "found with the wrong class",
    "pair_not_proposed": "pair not proposed",
    "wrong_predicate": "wrong predicate",
    "ranked_low": "right, but ranked below K",
}


class Outcome(NamedTuple):
    """What became of one true triplet."""

    subject: int  # the true graph's node
    object: int
    predicate: int
    cause: str  # HIT, or a key of CAUSES
    predicted_subject: int | None  # the predicted node that covers it, whatever its class
    predicted_object: int | None
    rank: int | None  # from 0, of the edge that joins those nodes, if both have the right class
    predicted_predicate: int | None  # of that edge


def explain(
    prediction: SceneGraph,
    truth: SceneGraph,
    k: int = 20,
    protocol: str = "single_mask",
    options: RecallOptions = DEFAULT_OPTIONS,
) -> list[Outcome]:
    """Say for each true triplet of one image whether it is recalled, or why it is not.

    Args:
        prediction: a model's graph.
        truth: the annotated graph of the same image.
        k: how many edges count.
        protocol: under "single_mask" there is an outcome for each of `truth.edges`, and ranks
            count the edges of `prediction.one_edge_per_pair()`. Under "openpsg" a repeated
            triplet has one outcome, and nodes and ranks are those of `prediction.unmerged`, if
            there is one.
        options: says how nodes are matched.

    Returns:
        The outcomes, in the order of the true triplets.
    """
    matching = match(prediction, truth, protocol, options)
    rows = matching.rows()
    names = [HIT, *CAUSES]
    codes = np.select(list(cause_flags(rows, k).values()), range(1, len(names)))

    outcomes = []
    for row, triplet, code in zip(rows, matching.triplets.tolist(), codes, strict=True):
        subject, object_, predicate = triplet
        rank = int(row["rank"] if row["rank"] < NEVER else row["pair_rank"])
        true = (subject, object_, predicate, names[code])
        if rank < NEVER:
            predicted_subject, predicted_object, given = matching.edges[rank].tolist()
            outcomes.append(Outcome(*true, predicted_subject, predicted_object, rank, given))
        else:
            nodes = (_node_on(matching, subject), _node_on(matching, object_))
            outcomes.append(Outcome(*true, *nodes, rank=None, predicted_predicate=None))
    return outcomes


def _node_on(matching: Matching, segment: int) -> int | None:
    """A node that covers a true segment, with the right class if there is one."""
    for matches in (matching.matched, matching.located):
        if matches[:, segment].any():
            return int(matches[:, segment].argmax())
    return None


def cause_flags(rows: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """For each cause, (T,) flags of the rows that it explains. A miss has exactly one cause."""
    is_proposed = rows["pair_rank"] < NEVER
    is_right = rows["rank"] < NEVER
    return {
        "not_found": ~rows["is_located"],
        "wrong_class": rows["is_located"] & ~rows["is_matched"],
        "pair_not_proposed": rows["is_matched"] & ~is_proposed,
        "wrong_predicate": is_proposed & ~is_right,
        "ranked_low": is_right & (rows["rank"] >= k),
    }


class Oracle:
    """Mends one cause at a time, and leaves a prediction's other faults as they are.

    A node gets its true class, or a pair's best edge gets the true predicate, and the edge keeps
    its rank. For the other three causes, the true edge takes the place of a wrong one in the top K.
    No image recalls more than K different triplets.

    Args:
        rows: (T,) of type TRIPLET_ROW.
        one_edge_per_pair: whether the protocol lets a pair have only one predicate.
    """

    def __init__(self, rows: np.ndarray, one_edge_per_pair: bool) -> None:
        self.one_edge_per_pair = one_edge_per_pair
        # One edge recalls all the repeats of a triplet, so each triplet is mended once.
        triplets = group_numbers(rows, "image", "subject", "object", "predicate")
        self.rows = rows[np.unique(triplets, return_index=True)[1]]
        self.triplet_of_row = triplets
        self.images = group_numbers(self.rows, "image")
        self.pairs = group_numbers(self.rows, "image", "subject", "object")

    def hits(self, cause: str, k: int) -> np.ndarray:
        """(T,) flags of the rows that are recalled at K once the cause is mended."""
        is_hit = self.rows["rank"] < k
        is_mended = cause_flags(self.rows, k)[cause]
        if cause == "wrong_class":
            is_mended &= self.rows["any_class_rank"] < k
        if cause == "wrong_predicate":
            is_mended &= self.rows["pair_rank"] < k
        if self.one_edge_per_pair:
            is_mended = _fill_up(is_mended, is_hit, self.pairs, capacity=1)
        is_mended = _fill_up(is_mended, is_hit, self.images, capacity=k)
        return (is_hit | is_mended)[self.triplet_of_row]


def group_numbers(rows: np.ndarray, *fields: str) -> np.ndarray:
    """(T,): numbers the distinct values of these fields from 0, in sorted order."""
    sizes = [rows[field].max(initial=0) + 1 for field in fields]
    keys = np.ravel_multi_index([rows[field] for field in fields], sizes)
    return np.unique(keys, return_inverse=True)[1]


def _fill_up(
    is_candidate: np.ndarray, is_hit: np.ndarray, groups: np.ndarray, capacity: int
) -> np.ndarray:
    """The first candidates of each group that fit beside its hits. The groups are sorted."""
    room = capacity - np.bincount(groups, is_hit)
    candidates = np.bincount(groups, is_candidate)
    in_earlier_groups = candidates.cumsum() - candidates
    place_in_group = is_candidate.cumsum() - in_earlier_groups[groups]
    return is_candidate & (place_in_group <= room[groups])


def summarise_causes(
    rows: np.ndarray, recall: Recall, ks: tuple[int, ...], one_edge_per_pair: bool
) -> dict[str, dict[str, dict[str, float]]]:
    """What each cause costs, in percent.

    Args:
        rows: (T,) of type TRIPLET_ROW.
        recall: of those rows, with one set of weights.
        ks: the values of K.
        one_edge_per_pair: whether the protocol lets a pair have only one predicate.

    Returns:
        For each cause, the R@K and mR@K that are "lost" to it, and those if it were "mended".
    """
    oracle = Oracle(rows, one_edge_per_pair)
    summary: dict[str, dict[str, dict[str, float]]] = {}
    for cause in CAUSES:
        lost = {}
        mended = {}
        for k in ks:
            is_lost = cause_flags(rows, k)[cause]
            is_hit = oracle.hits(cause, k)
            for name, mean in ((f"R@{k}", recall.recall), (f"mR@{k}", recall.mean_recall)):
                lost[name] = mean(is_lost).item()
                mended[name] = mean(is_hit).item()
        summary[cause] = {"lost": lost, "mended": mended}
    return summary


def predicate_confusion(rows: np.ndarray, names: tuple[str, ...]) -> dict[str, dict[str, int]]:
    """How often each true predicate was given as each predicate, where its pair was proposed."""
    proposed = rows[rows["pair_rank"] < NEVER]
    keys = proposed["predicate"].astype(np.int64) * len(names) + proposed["predicted_predicate"]
    confusion: dict[str, dict[str, int]] = {}
    for key, count in zip(*np.unique(keys, return_counts=True), strict=True):
        true, predicted = divmod(key, len(names))
        confusion.setdefault(names[true], {})[names[predicted]] = int(count)
    return confusion
