"""Saved predictions side by side, each against the first.

B: resamples   I: images   P: predicates
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psg_blip.data.records import Split
from psg_blip.formats.results import read_results
from psg_blip.utils.errors import PsgError

from .bootstrap import Difference, resample_weights, with_interval
from .causes import CAUSES, cause_flags
from .matching import DEFAULT_OPTIONS, PROTOCOLS, RecallOptions
from .saved import SavedPredictions
from .scorer import Scorer, zero_shot_rows

RESAMPLES = 1000
PER_PREDICATE = "per predicate"
Key = tuple[str, str]  # a protocol or "panoptic", and a measure


class ScoreRow(NamedTuple):
    """One measure of all the results. None stands where a result cannot have it."""

    protocol: str
    measure: str
    scores: list[float | None]  # of each result
    differences: list[Difference | None]  # of each result after the first


class PredicateChange(NamedTuple):
    """One predicate's recall at the first K, in the baseline and in another result."""

    predicate: str
    images: int
    before: float
    after: float
    difference: Difference


class PhotoChange(NamedTuple):
    """How many of one image's true triplets are recalled at the first K, in the two results."""

    image_id: str
    file_name: str
    triplets: int
    before: int
    after: int


class Changes(NamedTuple):
    """Where a result differs from the baseline. The greatest gain is first in each list."""

    name: str
    protocol: str
    predicates: list[PredicateChange]
    photos: list[PhotoChange]  # only those that differ


@dataclass
class Comparison:
    """What `compare` found. The first result is the baseline."""

    results: list["Result"]
    resamples: int
    rows: list[ScoreRow]
    changes: list[Changes]  # for each result that shares a protocol with the baseline


class Result:
    """One file's predictions, scored so that its images can be resampled.

    Args:
        name: what the tables call it.
        saved: the predictions, which are read here.
    """

    def __init__(self, name: str, saved: SavedPredictions) -> None:
        scorer = saved.read()
        if not isinstance(scorer, Scorer):
            raise PsgError(f"{saved.path} holds tags, and only graphs can be compared")
        self.name = name
        self.saved = saved
        self.scorer = scorer
        self.k = scorer.options.ks[0]
        # A file may have any order. This gives each scored image's place in the split.
        places = {record["image_id"]: place for place, record in enumerate(saved.split.records)}
        self.places = np.array([places[image_id] for image_id in saved.image_ids])

    def measures(self, weights: np.ndarray) -> dict[Key, np.ndarray]:
        """Each measure's (B,) values, or (B, P) for PER_PREDICATE, from (B, I) weights."""
        weights = weights[:, self.places]
        measures = {}
        for protocol, table in self.scorer.triplets.items():
            for name, values in self.scorer.recalls(protocol, self.saved.split, weights).items():
                measures[protocol, name] = values
            rows = table.array()
            recall = self.scorer.recall(rows, weights)
            measures[protocol, PER_PREDICATE] = recall.predicate_recalls(rows["rank"] < self.k)
            for cause, is_lost in cause_flags(rows, self.k).items():
                measures[protocol, f"R@{self.k} lost: {CAUSES[cause]}"] = recall.recall(is_lost)
        if quality := self.scorer.quality(weights):
            measures["panoptic", "PQ"] = quality["PQ"]
        return measures

    def num_images(self, key: Key) -> int:
        """How many images a measure is a mean over."""
        protocol, measure = key
        if not measure.startswith("zR@"):
            return len(self.places)
        rows = zero_shot_rows(self.scorer.triplets[protocol].array(), self.saved.split)
        return len(np.unique(rows["image"]))

    def triplet_counts(self, protocol: str) -> tuple[np.ndarray, np.ndarray]:
        """(I,) each: the true triplets of the split's images, and the hits among them."""
        rows = self.scorer.triplets[protocol].array()
        places = self.places[rows["image"]]
        return np.bincount(places), np.bincount(places, rows["rank"] < self.k).astype(int)


def compare(
    paths: dict[str, Path],
    split: Split,
    options: RecallOptions = DEFAULT_OPTIONS,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Comparison:
    """Score each file, and give each difference from the first a paired bootstrap interval.

    Args:
        paths: two or more saved predictions, by name. The first is the baseline.
        split: the images to score.
        options: the values of K, and how nodes are matched. If one result has no masks, all are
            matched by their boxes.
        resamples: how many times the images are drawn anew.
        seed: of those draws.

    Returns:
        The scores and their differences, which comparison_tables.py lays out.
    """
    if not all(read_results(path, split).has_masks for path in paths.values()):
        options = replace(options, match_boxes=True)
    results = [Result(name, SavedPredictions(path, split, options)) for name, path in paths.items()]
    return compare_results(results, resamples, seed)


def compare_results(results: list[Result], resamples: int = RESAMPLES, seed: int = 0) -> Comparison:
    """As `compare`, for results that are scored already."""
    samples = [_bootstrap(result, resamples, seed) for result in results]
    keys = dict.fromkeys(key for sample in samples for key in sample if key[1] != PER_PREDICATE)
    groups = (*PROTOCOLS, "panoptic")
    rows = []
    for key in sorted(keys, key=lambda key: groups.index(key[0])):
        scores = [_score(sample, key) for sample in samples]
        differences: list[Difference | None] = [None] * (len(results) - 1)
        for index, sample in enumerate(samples[1:]):
            if scores[0] is not None and scores[index + 1] is not None:
                differences[index] = _difference(
                    samples[0][key], sample[key], results[0].num_images(key)
                )
        rows.append(ScoreRow(*key, scores, differences))

    changes = []
    for result, sample in zip(results[1:], samples[1:], strict=True):
        shared = [name for name in result.scorer.protocols if name in results[0].scorer.protocols]
        if shared:
            protocol = shared[-1]
            key = (protocol, PER_PREDICATE)
            predicates = _predicate_changes(result, protocol, samples[0][key], sample[key])
            photos = _photo_changes(results[0], result, protocol)
            changes.append(Changes(result.name, protocol, predicates, photos))
    return Comparison(results, resamples, rows, changes)


def _bootstrap(result: Result, resamples: int, seed: int) -> dict[Key, np.ndarray]:
    """Each measure's value on all the images, followed by its value on each resample.

    One seed gives every result the same resamples, which is what pairs them.
    """
    num_images = len(result.places)
    parts = defaultdict(list)
    for key, values in result.measures(np.ones((1, num_images))).items():
        parts[key].append(values)
    for weights in resample_weights(num_images, resamples, seed):
        for key, values in result.measures(weights).items():
            parts[key].append(values)
    return {key: np.concatenate(values) for key, values in parts.items()}


def _score(sample: dict[Key, np.ndarray], key: Key) -> float | None:
    has_score = key in sample and np.isfinite(sample[key][0])
    return float(sample[key][0]) if has_score else None


def _difference(before: np.ndarray, after: np.ndarray, num_images: int) -> Difference:
    differences = after - before
    return with_interval(differences[0], differences[1:], num_images)


def _predicate_changes(
    result: Result, protocol: str, before: np.ndarray, after: np.ndarray
) -> list[PredicateChange]:
    """From the (1 + B, P) recalls of the baseline and of the result."""
    scorer = result.scorer
    image_counts = scorer.recall(scorer.triplets[protocol].array()).by_predicate.image_counts[0]
    changes = []
    for index in np.flatnonzero(image_counts):
        images = int(image_counts[index])
        change = PredicateChange(
            scorer.vocabulary.predicates[index],
            images,
            before=float(before[0, index]),
            after=float(after[0, index]),
            difference=_difference(before[:, index], after[:, index], images),
        )
        changes.append(change)
    return sorted(changes, key=lambda change: -change.difference.value)


def _photo_changes(baseline: Result, result: Result, protocol: str) -> list[PhotoChange]:
    split = result.saved.split
    file_names = dict(split.photos)
    triplets, before = baseline.triplet_counts(protocol)
    _, after = result.triplet_counts(protocol)
    gains = after - before

    changes = []
    for place in np.lexsort([-gains, -gains / triplets]):
        if gains[place]:
            record = split.records[place]
            file_name = file_names.get(record["image_id"], record["file_name"])
            counts = (int(column[place]) for column in (triplets, before, after))
            changes.append(PhotoChange(record["image_id"], file_name, *counts))
    return changes
