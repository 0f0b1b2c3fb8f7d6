"""Scores the fine-tuned model beside the untuned model and the frequency prior."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from psg_blip.data.box_mapper import BoxMapper, box_graph
from psg_blip.data.mapper import InferenceMapper
from psg_blip.data.records import Record, Split, record_photo, true_graph
from psg_blip.evaluation import Scorer
from psg_blip.evaluation.prior import FrequencyPrior
from psg_blip.modeling.context_crf import FineTunedCRF
from psg_blip.segmenters.adapted import AdaptedSegmenter
from psg_blip.segmenters.default import prepare_photo
from psg_blip.segmenters.stuff_head import StuffHead
from psg_blip.structures import SceneGraph
from psg_blip.utils.progress import with_progress

from .feature_cache import FeatureCache

PRIOR = "frequency prior"
UNTUNED = "untuned"
FINE_TUNED = "fine-tuned"
PROTOCOL = "single_mask"
MATCH_IOU = 0.5


@dataclass
class Comparison:
    """Three ways to relate segments, in one vocabulary."""

    prior: FrequencyPrior
    untuned: FineTunedCRF
    fine_tuned: FineTunedCRF

    def score_on_true_masks(self, split: Split, mapper: BoxMapper) -> dict[str, Any]:
        """PredCls: each is given the true masks and classes.

        Returns:
            The number of "images", and the recalls of the three by name, as "scores".
        """
        scorers = _scorers(split, "predcls")
        for record in with_progress(split.records, "scoring on true masks"):
            truth = box_graph(record, split.vocabulary)
            sample = mapper.for_inference(record)
            scorers[PRIOR].add(self.prior(truth), truth)
            scorers[UNTUNED].add(self.untuned([sample])[0]["graph"], truth)
            scorers[FINE_TUNED].add(self.fine_tuned([sample])[0]["graph"], truth)
        return _results(scorers, split)

    def score_on_photos(
        self, split: Split, cache: FeatureCache, stuff_head: StuffHead, mapper: InferenceMapper
    ) -> dict[str, Any]:
        """SGDet: each model is given the photo alone. The prior gets the fine-tuned segments.

        Args:
            split: each of its records has a photo and masks.
            cache: gives the frozen networks' outputs.
            stuff_head: the default segmenter's.
            mapper: prepares the photo for a relation model that reads pixels.

        Returns:
            What `score_on_true_masks` does, with PQ. "new_classes" has, for each class that the
            patch classifier finds, the numbers of "true", "predicted" and "correct" masks.
        """
        classifier = self.fine_tuned.patch_classifier
        segmenter = AdaptedSegmenter(cache.networks, stuff_head, classifier)
        untuned_segmenter = AdaptedSegmenter(
            cache.networks, stuff_head, self.untuned.patch_classifier
        )
        has_new_things = bool(segmenter.is_new[: segmenter.num_things].any())

        scorers = _scorers(split, "sgdet")
        counts: Counter[tuple[int, str]] = Counter()
        for record in with_progress(split.records, "scoring on photos"):
            truth = true_graph(record, split.vocabulary)
            photo = record_photo(record)
            prepared = prepare_photo(photo)
            features = cache.features(prepared["photo"], keep_embedding=has_new_things)
            segments = segmenter.segment_features(prepared, features)
            untuned_segments = untuned_segmenter.segment_features(prepared, features)

            sample = mapper.prepare(photo)
            scorers[PRIOR].add(_with_scores_of(self.prior(segments), segments), truth)
            scorers[UNTUNED].add(_relate(self.untuned, sample, untuned_segments), truth)
            scorers[FINE_TUNED].add(_relate(self.fine_tuned, sample, segments), truth)
            counts += count_masks(segments, truth)

        new_classes = {}
        for label in np.flatnonzero(segmenter.is_new).tolist():
            new_classes[split.vocabulary.classes[label]] = {
                kind: counts[label, kind] for kind in ("true", "predicted", "correct")
            }
        return _results(scorers, split) | {"new_classes": new_classes}


def count_masks(prediction: SceneGraph, truth: SceneGraph) -> Counter[tuple[int, str]]:
    """Count the "true", the "predicted" and the "correct" masks of each class in one photo.

    A predicted mask is correct if it has an IoU over 0.5 with a true mask of its class.
    """
    masks = prediction.masks.run_lengths()
    true_masks = truth.masks.run_lengths()
    intersections = masks.intersections(true_masks)
    unions = masks.areas()[:, None] + true_masks.areas() - intersections
    matches = (intersections > MATCH_IOU * unions) & (prediction.labels[:, None] == truth.labels)
    counts = Counter((label, "true") for label in truth.labels.tolist())
    counts.update((label, "predicted") for label in prediction.labels.tolist())
    counts.update((label, "correct") for label in prediction.labels[matches.any(1)].tolist())
    return counts


def _relate(model: FineTunedCRF, sample: Record, segments: SceneGraph) -> SceneGraph:
    inputs = sample | {"masks": segments.masks, "labels": segments.labels.tolist()}
    return _with_scores_of(model([inputs])[0]["graph"], segments)


def _with_scores_of(graph: SceneGraph, segments: SceneGraph) -> SceneGraph:
    """Weigh each edge by its two segments' scores, as `Predictor` does."""
    return replace(graph.with_node_scores(segments.scores), mode="sgdet")


def _scorers(split: Split, mode: str) -> dict[str, Scorer]:
    return {name: Scorer(split.vocabulary, mode) for name in (PRIOR, UNTUNED, FINE_TUNED)}


def _results(scorers: dict[str, Scorer], split: Split) -> dict[str, Any]:
    rows = {}
    for name, scorer in scorers.items():
        scores = scorer.scores(split)
        rows[name] = {key: scores[PROTOCOL][key] for key in ("R@20", "mR@20", "R@50", "mR@50")}
        if "panoptic" in scores:
            rows[name]["PQ"] = scores["panoptic"]["PQ"]
    return {"images": len(split.records), "scores": rows}
