"""The default segmenter, adapted to the classes of a fine-tuned model.

A class that COCO also has is found as before. A new class is found by the model's patch
classifier: it renames DETR's things, prompts SAM for the things that DETR missed, and adds
its stuff classes to the stuff head's.

H, W: the working size   C: the dataset's classes   S: its stuff classes
"""

import numpy as np
from torch import Tensor

from psg_blip.data.coco import COCO
from psg_blip.data.records import Record
from psg_blip.modeling.context_crf.patch_classifier import (
    NOT_IN_COCO,
    PatchClassifier,
    coco_namesakes,
)
from psg_blip.structures import SceneGraph

from .default import DefaultSegmenter, panoptic_graph
from .morphology import mask_mean
from .networks import FrozenNetworks, PhotoFeatures, Things
from .new_things import MIN_PROMPT_PROB, find_new_things
from .stuff_head import StuffHead
from .thing_masks import stack_things

NO_CLASS = -1  # a COCO class that the dataset lacks
IGNORED = -2  # a COCO class whose name the dataset gives to a new class
MIN_RENAME_SCORE = 0.5  # the mean probability, under a thing's mask, of its new name


class AdaptedSegmenter(DefaultSegmenter):
    """Finds a dataset's classes, and no others.

    Args:
        networks: the three public networks.
        head: says which of COCO's stuff classes each patch shows.
        classifier: says which of the dataset's classes each patch shows.
    """

    def __init__(
        self, networks: FrozenNetworks, head: StuffHead, classifier: PatchClassifier
    ) -> None:
        super().__init__(networks, head)
        self.classifier = classifier
        self.vocabulary = classifier.vocabulary
        self.num_things = len(self.vocabulary.things)
        self.is_new = classifier.is_new.cpu().numpy()

        # (133,) the dataset's class for each of COCO's, or NO_CLASS, or IGNORED.
        self.from_coco = np.full(len(COCO.classes), NO_CLASS)
        for label, coco_label in enumerate(coco_namesakes(self.vocabulary)):
            if coco_label != NOT_IN_COCO:
                self.from_coco[coco_label] = IGNORED if self.is_new[label] else label

    def segment_features(self, sample: Record, features: PhotoFeatures) -> SceneGraph:
        probs = self.classifier(features.patches)  # (rows, columns, C + 1)
        things = self._renamed_things(features.things, probs)
        things = self._with_new_things(things, probs, features, sample["photo"])
        stuff_probs = self._stuff_probs(features.patches, probs)
        return panoptic_graph(self.vocabulary, things, stuff_probs, sample)

    def _renamed_things(self, things: Things, probs: np.ndarray) -> Things:
        """DETR's things in the dataset's classes. One that has no class there loses its pixels."""
        labels = self.from_coco[things.labels]
        scores = things.scores.copy()
        if not self.num_things:
            return _without_unlabelled(Things(things.segments, labels, scores))
        for thing in np.flatnonzero(labels != IGNORED):
            class_probs = mask_mean(probs[..., : self.num_things], things.segments == thing + 1)
            best = class_probs.argmax()
            may_rename = self.is_new[best] or labels[thing] == NO_CLASS
            if may_rename and class_probs[best] >= MIN_RENAME_SCORE:
                labels[thing] = best
                scores[thing] *= class_probs[best]
        return _without_unlabelled(Things(things.segments, labels, scores))

    def _with_new_things(
        self, things: Things, probs: np.ndarray, features: PhotoFeatures, photo: np.ndarray
    ) -> Things:
        """Add the things of the new classes that are not among the renamed ones."""
        new_labels = np.flatnonzero(self.is_new[: self.num_things])
        new_probs = probs[..., new_labels]
        if new_probs.max(initial=0) < MIN_PROMPT_PROB:
            return things
        sam = self.networks.box_segmenter
        embedding = features.sam_embedding or sam.encode(photo)
        is_found = np.append(False, self.is_new[things.labels])[things.segments]
        found = find_new_things(sam, embedding, new_probs, is_found)
        if not len(found.labels):
            return things
        return _joined(things, found._replace(labels=new_labels[found.labels]))

    def _stuff_probs(self, patches: Tensor, probs: np.ndarray) -> np.ndarray:
        """(rows, columns, S + 1) for the dataset's stuff, from the stuff head and the classifier.

        The new classes take their probabilities first, and the stuff head divides the rest. What
        the head gives to classes that the dataset lacks is divided as the classifier says.
        """
        targets = self.from_coco[len(COCO.things) :]
        head_probs = self.stuff_head.probabilities(patches)
        if (targets == IGNORED).any():
            head_probs[..., np.flatnonzero(targets == IGNORED)] = 0
            head_probs /= head_probs.sum(-1, keepdims=True) + 1e-12

        classifier_probs = probs[..., self.num_things : -1]
        is_new = self.is_new[self.num_things :]
        new_probs = classifier_probs * is_new
        rest = 1 - new_probs.sum(-1, keepdims=True)
        lacking = head_probs[..., np.flatnonzero(targets == NO_CLASS)].sum(-1, keepdims=True)

        stuff = new_probs + lacking * classifier_probs * ~is_new
        shared = np.flatnonzero(targets >= 0)
        stuff[..., targets[shared] - self.num_things] += rest * head_probs[..., shared]
        return np.dstack([stuff, (1 - stuff.sum(-1)).clip(0)])

    def class_scores(
        self, photo: np.ndarray, patches: Tensor, masks: list[np.ndarray], boxes: np.ndarray
    ) -> np.ndarray:
        """A class scores the better of the classifier's mean probability and its COCO score."""
        probs = self.classifier(patches)[..., :-1]
        scores = np.reshape([mask_mean(probs, mask) for mask in masks], (-1, probs.shape[-1]))
        coco_scores = super().class_scores(photo, patches, masks, boxes)
        is_shared = self.from_coco >= 0
        labels = self.from_coco[is_shared]
        scores[:, labels] = np.maximum(scores[:, labels], coco_scores[:, is_shared])
        return scores


def _without_unlabelled(things: Things) -> Things:
    """Drop the things whose label is negative, and number the rest from 1 again."""
    kept = np.flatnonzero(things.labels >= 0)
    numbers = np.zeros(len(things.labels) + 1, np.uint8)
    numbers[kept + 1] = np.arange(1, len(kept) + 1)
    return Things(numbers[things.segments], things.labels[kept], things.scores[kept])


def _joined(first: Things, second: Things) -> Things:
    """The things of both. Where their masks overlap, the smaller lies on top."""
    masks = [
        things.segments == thing + 1
        for things in (first, second)
        for thing in range(len(things.labels))
    ]
    return Things(
        stack_things(masks, first.segments.shape),
        np.concatenate([first.labels, second.labels]),
        np.concatenate([first.scores, second.scores]),
    )
