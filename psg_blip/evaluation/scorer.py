"""Scores predicted graphs. Each image is reduced at once to a few rows, and its masks are dropped.

B: sets of weights   I: images
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from psg_blip.data.records import Split
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.modes import TAGGED
from psg_blip.utils.errors import PsgError

from .causes import group_numbers, predicate_confusion, summarise_causes
from .long_tail import frequency_groups, group_recalls
from .matching import DEFAULT_OPTIONS, PROTOCOLS, TRIPLET_ROW, RecallOptions, match
from .overlap import Overlap
from .quality import SEGMENT_ROW, panoptic_quality, segment_rows
from .recall import Recall, f_score
from .rows import ImageRows
from .tags import TagScorer

Scores = dict[str, Any]  # the content of a metrics file; docs/evaluation.md lists its keys
Measures = dict[str, np.ndarray]  # by name, each (B,)


class Scorer:
    """Takes each image's prediction and truth, and gives the recalls, their causes and PQ.

    Args:
        vocabulary: the dataset's.
        mode: what the model was given.
        held_out: the classes that training left out. Their triplets also get a recall apart.
        options: the values of K, and how nodes are matched.
        protocols: those to score. PQ goes with "single_mask", as both need disjoint masks.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        mode: str = "sgdet",
        held_out: tuple[int, ...] = (),
        options: RecallOptions = DEFAULT_OPTIONS,
        protocols: tuple[str, ...] = PROTOCOLS,
    ) -> None:
        self.vocabulary = vocabulary
        self.mode = mode
        self.held_out = held_out
        self.options = options
        self.protocols = protocols
        self.num_images = 0
        self.triplets = {protocol: ImageRows(TRIPLET_ROW) for protocol in protocols}
        self.segments = ImageRows(SEGMENT_ROW)
        self.has_second_predicates = False  # on some pair, which the graph constraint dropped
        self.num_segments = 0
        self.num_segments_found = 0

    def add(self, prediction: SceneGraph, truth: SceneGraph) -> None:
        """Score one image."""
        overlap = None
        if "single_mask" in self.protocols:
            overlap = self._add_segments(prediction, truth)
        for protocol, table in self.triplets.items():
            matching = match(prediction, truth, protocol, self.options, overlap)
            table.append(matching.rows(self.num_images))
            self.has_second_predicates |= matching.drops_predicates
        self.num_images += 1

    def _add_segments(self, prediction: SceneGraph, truth: SceneGraph) -> Overlap:
        if not prediction.masks.run_lengths().disjoint:
            raise PsgError("a graph's masks overlap; overlapping masks belong in `unmerged`")
        overlap = Overlap.of(prediction, truth)
        if self.mode == "sgdet":
            self.segments.append(segment_rows(prediction, truth, overlap, self.num_images))
        if self.mode == "sgcls":
            is_found = (overlap.ious > 0.5) & (prediction.labels[:, None] == truth.labels)
            self.num_segments_found += int(is_found.sum())
            self.num_segments += len(truth.labels)
        return overlap

    def merge(self, other: "Scorer") -> None:
        """Add the images that another process has scored."""
        for protocol, table in self.triplets.items():
            table.merge(other.triplets[protocol], self.num_images)
        self.segments.merge(other.segments, self.num_images)
        self.num_images += other.num_images
        self.has_second_predicates |= other.has_second_predicates
        self.num_segments += other.num_segments
        self.num_segments_found += other.num_segments_found

    def recall(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Recall:
        """Averages over these rows. `weights` are (B, I); by default each image counts once."""
        if weights is None:
            weights = np.ones((1, self.num_images))
        return Recall(rows, weights, len(self.vocabulary.predicates))

    def recalls(self, protocol: str, split: Split, weights: np.ndarray | None = None) -> Measures:
        """Every kind of recall that these predictions allow.

        Args:
            protocol: one of the scorer's.
            split: says which triplets training has.
            weights: (B, I) how often each image counts; by default once.

        Returns:
            R, mR, F and pairR at each K. Also zR, if training lacks some triplet; and ngR and
            ngmR, if the protocol dropped a pair's second predicate.
        """
        ks = self.options.ks
        rows = self.triplets[protocol].array()
        recall = self.recall(rows, weights)
        measures = recall.at(rows["rank"], ks)
        for k in ks:
            measures[f"F@{k}"] = f_score(measures[f"R@{k}"], measures[f"mR@{k}"])

        pair_numbers = group_numbers(rows, "image", "subject", "object")
        pairs = rows[np.unique(pair_numbers, return_index=True)[1]]
        pair_recall = self.recall(pairs, weights)
        for k in ks:
            measures[f"pairR@{k}"] = pair_recall.recall(pairs["pair_rank"] < k)

        if len(unseen := zero_shot_rows(rows, split)):
            zero_shot_recall = self.recall(unseen, weights)
            for k in ks:
                measures[f"zR@{k}"] = zero_shot_recall.recall(unseen["rank"] < k)

        if protocol == "single_mask" and self.has_second_predicates:
            for name, values in recall.at(rows["unconstrained_rank"], ks).items():
                measures[f"ng{name}"] = values
        return measures

    def quality(self, weights: np.ndarray | None = None) -> Measures:
        """PQ and its parts for (B, I) weights, or nothing if the predictions have no PQ."""
        if self.mode != "sgdet" or "single_mask" not in self.protocols:
            return {}
        if weights is None:
            weights = np.ones((1, self.num_images))
        return panoptic_quality(self.segments.array(), weights, self.vocabulary)

    def scores(self, split: Split, missing: int = 0) -> Scores:
        """All the scores, in percent.

        Args:
            split: the images' dataset.
            missing: how many of the images had no prediction.

        Returns:
            The content of a metrics file.
        """
        per_predicate = self._per_predicate(split)
        scores: Scores = {
            "mode": self.mode,
            "images": self.num_images,
            "images_listed": len(split.listed),
            "images_missing": missing,
            "predicates": len(per_predicate),
            "options": asdict(self.options) | {"ks": list(self.options.ks)},
            "per_predicate": per_predicate,
        }
        for protocol in self.protocols:
            recalls = _as_numbers(self.recalls(protocol, split))
            headline = [name for name in recalls if name.startswith(("R@", "mR@"))]
            scores[protocol] = {name: recalls.pop(name) for name in headline}
            details = {
                "other_recalls": recalls,
                "long_tail": group_recalls(list(per_predicate.values()), protocol),
                **self._diagnosis(protocol, split),
            }
            for key, detail in details.items():
                scores.setdefault(key, {})[protocol] = detail

        if quality := self.quality():
            scores["panoptic"] = _as_numbers(quality)
        if self.num_segments:
            scores["objects"] = {"accuracy": 100 * (self.num_segments_found / self.num_segments)}
        if held_out := self._held_out_recalls():
            scores["held_out"] = held_out
        return scores

    def _per_predicate(self, split: Split) -> dict[str, Scores]:
        groups = frequency_groups(split.training_counts)
        per_predicate: dict[str, Scores] = {}
        for protocol, table in self.triplets.items():
            rows = table.array()
            recall = self.recall(rows)
            recalls = {k: recall.predicate_recalls(rows["rank"] < k)[0] for k in self.options.ks}
            image_counts = recall.by_predicate.image_counts[0]
            for index in np.flatnonzero(image_counts):
                counts = {
                    "images": int(image_counts[index]),
                    "training_count": split.training_counts[index],
                    "group": groups[index],
                }
                entry = per_predicate.setdefault(self.vocabulary.predicates[index], counts)
                entry[protocol] = {f"R@{k}": float(values[index]) for k, values in recalls.items()}
        return per_predicate

    def _diagnosis(self, protocol: str, split: Split) -> Scores:
        rows = self.triplets[protocol].array()
        one_edge_per_pair = protocol == "single_mask"
        unseen = zero_shot_rows(rows, split)
        return {
            "zero_shot": {"triplets": len(unseen), "images": len(np.unique(unseen["image"]))},
            "causes": summarise_causes(rows, self.recall(rows), self.options.ks, one_edge_per_pair),
            "confusion": predicate_confusion(rows, self.vocabulary.predicates),
        }

    def _held_out_recalls(self) -> Scores:
        if not self.held_out or "single_mask" not in self.protocols:
            return {}
        rows = self.triplets["single_mask"].array()
        classes = np.stack([rows["subject_class"], rows["object_class"]])
        rows = rows[np.isin(classes, self.held_out).any(0)]
        if not len(rows):
            return {}
        recalls = self.recall(rows).at(rows["rank"], self.options.ks)
        return {"images": len(np.unique(rows["image"])), **_as_numbers(recalls)}


def zero_shot_rows(rows: np.ndarray, split: Split) -> np.ndarray:
    """The rows whose classes and predicate never occur together in training, if there is any."""
    seen = split.training_triplets
    if not seen:
        return rows[:0]
    triplets = rows[["subject_class", "object_class", "predicate"]].tolist()
    return rows[np.array([triplet not in seen for triplet in triplets], bool)]


def _as_numbers(measures: Measures) -> dict[str, float | None]:
    """For one set of weights. None stands for a measure with nothing to count."""
    return {name: None if np.isnan(value) else float(value) for name, (value,) in measures.items()}


def scorer_for(
    split: Split,
    mode: str,
    options: RecallOptions = DEFAULT_OPTIONS,
    protocols: tuple[str, ...] = PROTOCOLS,
) -> Scorer | TagScorer:
    """The scorer for a split's predictions of this mode. `Scorer` describes the arguments."""
    if mode in TAGGED:
        return TagScorer(split.vocabulary, mode)
    return Scorer(split.vocabulary, mode, split.held_out, options, protocols)
