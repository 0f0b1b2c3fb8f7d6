"""Reduces each image to counters at once, so memory does not grow with the test set."""

from pathlib import Path
from typing import Any

import numpy as np

from psg_blip.data.record_finder import RecordFinder
from psg_blip.data.records import Record, Split, true_graph
from psg_blip.formats.graphs.reader import Entry, read_graphs, require_best_first
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.modes import TAGGED
from psg_blip.utils.errors import PsgError

from .long_tail import frequency_groups, group_recalls
from .overlap import Overlap
from .quality import PanopticQuality
from .recall import Recall, openpsg_ranks, single_mask_ranks
from .tags import TagScorer

PROTOCOLS = ("openpsg", "single_mask")
Scores = dict[str, Any]


class Scorer:
    def __init__(
        self, vocabulary: Vocabulary, mode: str = "sgdet", held_out: tuple[int, ...] = ()
    ) -> None:
        self.predicates, self.mode, self.held_out = vocabulary.predicates, mode, held_out
        self.recalls = {protocol: Recall(len(vocabulary.predicates)) for protocol in PROTOCOLS}
        self.unseen = Recall(
            len(vocabulary.predicates)
        )  # single_mask, of the triplets with a held-out class
        self.quality, self.segments = (
            PanopticQuality(vocabulary),
            np.zeros(2, np.int64),
        )  # named rightly, and all

    def add(self, prediction: SceneGraph, truth: SceneGraph) -> None:
        masks, true_masks = prediction.masks.run_lengths(), truth.masks.run_lengths()
        if not masks.disjoint:
            raise PsgError("a graph's masks overlap; overlapping masks belong in `unmerged`")
        overlap = Overlap.of(masks, true_masks)
        self.quality.add(prediction, truth, overlap)
        found = (2 * overlap.shared > overlap.union) & (prediction.labels[:, None] == truth.labels)
        self.segments += found.sum(), len(truth.labels)
        predicates, ranks = single_mask_ranks(prediction, truth, overlap)
        self.recalls["single_mask"].add(predicates, ranks)
        if self.held_out:
            unseen = np.isin(truth.labels[truth.edges[:, :2]], self.held_out).any(1)
            self.unseen.add(predicates[unseen], ranks[unseen])
        if prediction.unmerged is not None:
            prediction = prediction.unmerged
            overlap = Overlap.of(prediction.masks.run_lengths(), true_masks)
        self.recalls["openpsg"].add(*openpsg_ranks(prediction, truth, overlap))

    def merge(self, other: "Scorer") -> None:
        self.quality.merge(other.quality)
        self.unseen.merge(other.unseen)
        self.segments += other.segments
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
        scores = {
            "mode": self.mode,
            "images": int(first.images[-1]),
            "images_listed": len(split.listed),
            "images_missing": missing,
            "predicates": len(first.occurring()),
            **{protocol: recall.scores() for protocol, recall in self.recalls.items()},
            "long_tail": {
                protocol: group_recalls(list(per_predicate.values()), protocol)
                for protocol in PROTOCOLS
            },
            "per_predicate": per_predicate,
        }
        if self.mode == "sgdet":
            scores["panoptic"] = self.quality.scores()
        if self.mode == "sgcls":
            scores["objects"] = {"accuracy": 100 * float(self.segments[0] / self.segments[1])}
        if self.unseen.occurring():
            scores["held_out"] = {"images": int(self.unseen.images[-1]), **self.unseen.scores()}
        return scores


def scorer_for(split: Split, mode: str) -> Scorer | TagScorer:
    return (
        TagScorer(split.vocabulary, mode)
        if mode in TAGGED
        else Scorer(split.vocabulary, mode, split.held_out)
    )


def score_file(path: str | Path, split: Split) -> Scores:
    """Score a graphs.jsonl. An image that it lacks scores 0, and "images_missing" counts those.

    The graphs of `psg-blip predict` are matched by their photos' paths. "graphs_left_out" counts
    those that are for no image of the split.
    """
    scorer = None
    waiting = {record["image_id"]: record for record in split.records}
    find = RecordFinder(split.photos, split.image_root)
    left_out = 0
    for entry in read_graphs(path, split.vocabulary):
        require_best_first(entry)
        ids = [image_id for image_id in find(*entry[:3]) if image_id in split.listed]
        if not ids and entry.image_id != entry.file_name:
            raise PsgError(
                f"{entry.place}: image_id {entry.image_id!r} is not among the images to score"
            )
        left_out += not ids
        for record in [waiting.pop(image_id) for image_id in ids if image_id in waiting]:
            scorer = scorer or scorer_for(split, entry.graph.mode)
            _require_fit(entry, record, scorer)
            scorer.add(entry.graph, true_graph(record, split.vocabulary))
    if scorer is None:
        raise PsgError(f"{path} has no graph for any image to score")

    for record in waiting.values():
        truth = true_graph(record, split.vocabulary)
        scorer.add(SceneGraph.empty(split.vocabulary, truth.masks.size), truth)
    scores = scorer.scores(split, len(waiting))
    return scores | ({"graphs_left_out": left_out} if left_out else {})


def _require_fit(entry: Entry, record: Record, scorer: Scorer | TagScorer) -> None:
    place, graph = entry.place, entry.graph
    size = record["height"], record["width"]
    if graph.masks.size != size:
        raise PsgError(
            f"{place}: height and width are {graph.masks.size}, but the image's are {size}"
        )
    if graph.mode != scorer.mode:
        raise PsgError(
            f"{place}: the mode is {graph.mode}, but that of the earlier lines is {scorer.mode}"
        )
    if isinstance(scorer, TagScorer) and (unknown := graph.tags.keys() - set(scorer.names)):
        raise PsgError(f"{place}: the tag {min(unknown)!r} is of another vocabulary")
