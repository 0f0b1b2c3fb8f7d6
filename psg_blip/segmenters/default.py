"""The default segmenter: DETR finds things, SAM 2.1 outlines them, and DINOv2 shows the stuff.

H, W: the working size   N: given masks   C: classes   S: stuff classes
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from psg_blip.config import SHIPPED_WEIGHTS
from psg_blip.data.coco import COCO
from psg_blip.data.images import fitted_size, resize_photo
from psg_blip.data.records import Record
from psg_blip.structures import SceneGraph, Vocabulary
from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.boxes import box_ious

from . import stuff_head
from .base import PhotoSegmenter
from .detr import MAX_LONG_SIDE, SHORT_SIDE
from .morphology import mask_mean
from .networks import FrozenNetworks, PhotoFeatures, Things
from .stuff_masks import add_stuff


def load_stuff_head(device: torch.device, folder: Path | None = None) -> stuff_head.StuffHead:
    """The stuff head in `folder` if that holds one, and otherwise the shipped one."""
    path = SHIPPED_WEIGHTS / stuff_head.FILE_NAME
    if folder is not None and (folder / stuff_head.FILE_NAME).is_file():
        path = folder / stuff_head.FILE_NAME
    with torch.random.fork_rng(devices=[]):
        return stuff_head.StuffHead.load(path).to(device)


def prepare_photo(photo: np.ndarray) -> Record:
    """Shrink a large photo to DETR's input size, as no network sees more than that.

    Args:
        photo: (height, width, 3) uint8 RGB.

    Returns:
        The (H, W, 3) "photo" at the working size, with the original "height" and "width".
    """
    height, width = photo.shape[:2]
    size = min((height, width), fitted_size(photo.shape, SHORT_SIDE, MAX_LONG_SIDE))
    return {"photo": resize_photo(photo, size), "height": height, "width": width}


class DefaultSegmenter(PhotoSegmenter):
    """Finds COCO's 133 panoptic classes.

    Args:
        networks: the three public networks.
        head: says which stuff class each patch shows.
    """

    vocabulary = COCO

    def __init__(self, networks: FrozenNetworks, head: stuff_head.StuffHead) -> None:
        self.networks = networks
        self.stuff_head = head

    def prepare(self, photo: np.ndarray) -> Record:
        return prepare_photo(photo)

    def segment(self, sample: Record) -> SceneGraph:
        return self.segment_features(sample, self.networks(sample["photo"]))

    def segment_features(self, sample: Record, features: PhotoFeatures) -> SceneGraph:
        """The segments of a prepared photo, from what the frozen networks computed for it."""
        stuff_probs = self.stuff_head.probabilities(features.patches)
        return panoptic_graph(COCO, features.things, stuff_probs, sample)

    def classify(self, sample: Record, masks: RunLengths) -> SceneGraph:
        photo = sample["photo"]
        id_map = masks.paint(photo.shape[:2])
        dense_masks = [id_map == node + 1 for node in range(len(masks.rles))]
        boxes = masks.boxes() / np.tile(masks.size[::-1], 2)
        scores = self.class_scores(photo, self.networks.patch_encoder(photo), dense_masks, boxes)
        return SceneGraph(self.vocabulary, scores.argmax(1), masks, np.zeros(0), scores.max(1))

    def class_scores(
        self, photo: np.ndarray, patches: Tensor, masks: list[np.ndarray], boxes: np.ndarray
    ) -> np.ndarray:
        """Score each class for each given mask.

        A thing class scores by how well one of DETR's boxes fits the mask's box. A stuff class
        scores by its mean probability under the mask.

        Args:
            photo: (H, W, 3) uint8 RGB.
            patches: (rows, columns, FEATURE_DIM) from DINOv2.
            masks: N of (H, W) bool.
            boxes: (N, 4) XYXY, as shares of the photo's width and height.

        Returns:
            (N, C), from 0 to 1.
        """
        scores = np.zeros((len(masks), len(COCO.classes)))
        detections = self.networks.detector(photo, min_score=0)
        fits = box_ious(boxes, detections.boxes) ** 2 * detections.scores
        np.maximum.at(scores.T, detections.labels, fits.T)

        stuff_probs = self.stuff_head.probabilities(patches)[..., :-1]
        for node, mask in enumerate(masks):
            scores[node, len(COCO.things) :] = mask_mean(stuff_probs, mask)
        return scores


def panoptic_graph(
    vocabulary: Vocabulary, things: Things, stuff_probs: np.ndarray, sample: Record
) -> SceneGraph:
    """The things, and the stuff between them, as the nodes of a graph.

    Args:
        vocabulary: the classes of `things` and of `stuff_probs`.
        things: at the working size.
        stuff_probs: (rows, columns, S + 1). The last is for a thing, or for no class.
        sample: what `prepare_photo` gave.

    Returns:
        A graph with no edges, whose masks have the photo's original size.
    """
    segments, stuff_labels, stuff_scores = add_stuff(
        things.segments, len(things.labels), stuff_probs, sample["photo"]
    )
    labels = np.concatenate([things.labels, len(vocabulary.things) + stuff_labels])
    scores = np.concatenate([things.scores, stuff_scores])
    areas = np.bincount(segments.ravel(), minlength=len(labels) + 1)[1:]
    visible = np.flatnonzero(areas)
    masks = IdMap(segments, visible + 1).run_lengths().enlarged((sample["height"], sample["width"]))
    return SceneGraph(vocabulary, labels[visible], masks, np.zeros(0), scores[visible])
