"""Reduces each image to counters at once, so memory does not grow with the test set."""

from pathlib import Path
from typing import Any

import numpy as np

from ..data.records import Split, true_graph
from ..errors import PsgError
from ..graph_reader import read_graphs
from ..masks import RunLengths
from ..structures import SceneGraph, Vocabulary
from .long_tail import frequency_groups, group_recalls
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
        masks, true_masks = prediction.masks.run_lengths(), truth.masks.run_lengths()
        if not masks.disjoint:
            raise PsgError("a graph's masks overlap; overlapping masks belong in `unmerged`")
        overlap = Overlap.of(masks, true_masks)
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

    def scores(self, split: Split, missing: int = 0) -> Scores:
        """In percent, with the number of images that had no prediction."""
        first, groups = self.recalls[PROTOCOLS[0]], frequency_groups(split.training_counts)
        per_predicate = {
            self.predicates[index]: {"images": int(first.images[index])}
            | {"training_count": split.training_counts[index], "group": groups[index]}
            | {protocol: recall.row(index) for protocol, recall in self.recalls.items()}
            for index in first.occurring()
        }
        return {
            "images": int(first.images[-1]),
            "images_listed": len(split.listed),
            "images_missing": missing,
            "predicates": len(first.occurring()),
            **{protocol: recall.scores() for protocol, recall in self.recalls.items()},
            "panoptic": self.quality.scores(),
            "long_tail": {protocol: group_recalls(list(per_predicate.values()), protocol) for protocol in PROTOCOLS},
            "per_predicate": per_predicate,
        }


def score_file(path: str | Path, split: Split) -> Scores:
    """Score a graphs.jsonl. An image that it lacks scores 0, and "images_missing" says how many did."""
    scorer = Scorer(split.vocabulary)
    waiting = {record["image_id"]: record for record in split.records}
    for place, image_id, _, graph in read_graphs(path, split.vocabulary):
        if image_id not in split.listed:
            raise PsgError(f"{place}: image_id {image_id!r} is not among the images to score")
        if record := waiting.pop(image_id, None):
            if graph.masks.size != (size := (record["height"], record["width"])):
                raise PsgError(f"{place}: height and width are {graph.masks.size}, but the image's are {size}")
            scorer.add(graph, true_graph(record, split.vocabulary))
    if len(waiting) == len(split.records):
        raise PsgError(f"{path} has no graph for any image to score")
    for record in waiting.values():
        truth = true_graph(record, split.vocabulary)
        scorer.add(SceneGraph(split.vocabulary, np.zeros(0), RunLengths([], truth.masks.size), np.zeros(0)), truth)
    return scorer.scores(split, len(waiting))
