"""Reduces each image to counters at once, so memory does not grow with the test set."""

from pathlib import Path
from typing import Any

import numpy as np

from ..data.annotations import Split, true_graph
from ..errors import PsgError
from ..graph_file import read_graphs
from ..masks import RunLengths
from ..structures import SceneGraph, Vocabulary
from .overlap import Overlap
from .quality import PanopticQuality
from .recall import Recall, openpsg_ranks, single_mask_ranks

PROTOCOLS = ("openpsg", "single_mask")
Scores = dict[str, Any]


class Scorer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.predicates = vocabulary.predicates
        self.recalls = {protocol: Recall(len(vocabulary.predicates)) for protocol in PROTOCOLS}
        self.quality = PanopticQuality(vocabulary)

    def add(self, prediction: SceneGraph, truth: SceneGraph) -> None:
        true_masks = truth.masks.run_lengths()
        overlap = Overlap.of(prediction.masks.run_lengths(), true_masks)
        self.quality.add(prediction, truth, overlap)
        self.recalls["single_mask"].add(*single_mask_ranks(prediction, truth, overlap))
        if prediction.unmerged is not None:
            prediction = prediction.unmerged
            overlap = Overlap.of(prediction.masks.run_lengths(), true_masks)
        self.recalls["openpsg"].add(*openpsg_ranks(prediction, truth, overlap))

    def merge(self, other: "Scorer") -> None:
        self.quality.merge(other.quality)
        for protocol, recall in self.recalls.items():
            recall.merge(other.recalls[protocol])

    def scores(self, listed: int, missing: int = 0) -> Scores:
        """In percent, with the numbers of images that the split lists, and that had no prediction."""
        first = self.recalls[PROTOCOLS[0]]
        per_predicate = {
            self.predicates[index]: {"images": int(first.images[index])}
            | {protocol: recall.row(index) for protocol, recall in self.recalls.items()}
            for index in first.occurring()
        }
        return {
            "images": int(first.images[-1]),
            "images_listed": listed,
            "images_missing": missing,
            "predicates": len(first.occurring()),
            **{protocol: recall.scores() for protocol, recall in self.recalls.items()},
            "panoptic": self.quality.scores(),
            "per_predicate": per_predicate,
        }


def score_file(path: str | Path, split: Split) -> Scores:
    """Score a graphs.jsonl. An image that it lacks scores 0, and "images_missing" says how many did."""
    scorer, seen = Scorer(split.vocabulary), set()
    waiting = {record["image_id"]: record for record in split.records}
    for place, image_id, graph in read_graphs(path, split.vocabulary):
        if image_id not in split.listed:
            raise PsgError(f"{place}: image_id {image_id!r} is not among the images to score")
        if image_id in seen:
            raise PsgError(f"{place}: an earlier line has image_id {image_id!r} too")
        seen.add(image_id)
        if record := waiting.pop(image_id, None):
            if graph.masks.size != (size := (record["height"], record["width"])):
                raise PsgError(f"{place}: height and width are {graph.masks.size}, but the image's are {size}")
            scorer.add(graph, true_graph(record, split.vocabulary))
    for record in waiting.values():
        truth = true_graph(record, split.vocabulary)
        scorer.add(SceneGraph(split.vocabulary, np.zeros(0), RunLengths([], truth.masks.size), np.zeros(0)), truth)
    return scorer.scores(len(split.listed), len(waiting))
