"""The default segmenter: DETR finds things, SAM 2.1 outlines them, and DINOv2 shows the stuff.

N: things
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from psg_blip.config import SHIPPED_WEIGHTS
from psg_blip.data.coco import COCO
from psg_blip.data.images import fitted_size, resize_photo
from psg_blip.data.records import Record
from psg_blip.layers.frozen import inference_dtype
from psg_blip.structures import SceneGraph
from psg_blip.structures.masks import IdMap, RunLengths
from psg_blip.utils.boxes import box_ious
from psg_blip.utils.errors import PsgError

from . import merge, stuff_head
from .base import PhotoSegmenter
from .detr import DETR, MAX_LONG_SIDE, SHORT_SIDE, ThingDetector
from .dinov2 import DINOV2, PatchEncoder
from .sam import SAM, BoxSegmenter

MODELS = (DETR, SAM, DINOV2)
MIN_THING_SCORE = 0.8
MIN_MASK_IOU = 0.5  # by SAM's own estimate
OFFLINE_ADVICE = (
    f"The default segmenter needs {', '.join(model.name for model in MODELS)} from huggingface.co. "
    "On a machine with a network, run `hf download NAME --local-dir FOLDER/MODEL` for each, where "
    "MODEL is the name's second part. Copy FOLDER here, and give it as --segmenter FOLDER "
    "(segmenter=FOLDER in Python). Masks that have labels need only --segmenter none"
)


class Things(NamedTuple):
    segments: np.ndarray  # (H, W) uint8: each pixel's thing + 1, or 0
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


def holds_default_models(folder: Path) -> bool:
    return any((folder / model.folder_name).is_dir() for model in MODELS)


class FrozenNetworks:
    """The three public networks.

    Args:
        device: where they run.
        amp: whether to use bf16 where the device has it.
        folder: has a subfolder for each, named as on the hub. By default they are downloaded.
    """

    def __init__(self, device: torch.device, amp: bool, folder: Path | None = None) -> None:
        if folder is None:
            detr, sam, dinov2 = (model.folder(OFFLINE_ADVICE) for model in MODELS)
        else:
            detr, sam, dinov2 = (folder / model.folder_name for model in MODELS)
        for path in (detr, sam, dinov2):
            if not path.is_dir():
                raise PsgError(f"there is no folder {path}. {OFFLINE_ADVICE}")
        dtype = inference_dtype(device, amp)
        self.detector = ThingDetector(detr, device, dtype)
        self.box_segmenter = BoxSegmenter(sam, device, dtype)
        self.patch_encoder = PatchEncoder(dinov2, device, dtype)

    def find_things(self, photo: np.ndarray) -> Things:
        """The things of an (H, W, 3) uint8 RGB photo, best first."""
        boxes, labels, scores = self.detector(photo, MIN_THING_SCORE)
        logits, ious = self.box_segmenter(photo, boxes)
        kept = np.flatnonzero(ious >= MIN_MASK_IOU)
        size = photo.shape[0], photo.shape[1]
        masks = [merge.thing_mask(logits[thing], boxes[thing], size) for thing in kept]
        return Things(merge.stack_things(masks, size), labels[kept], scores[kept])


class DefaultSegmenter(PhotoSegmenter):
    """Takes the arguments of `FrozenNetworks`. The folder may also hold another stuff head."""

    def __init__(self, device: torch.device, amp: bool = True, folder: Path | None = None) -> None:
        self.networks = FrozenNetworks(device, amp, folder)
        head = SHIPPED_WEIGHTS / stuff_head.FILE_NAME
        if folder is not None and (folder / stuff_head.FILE_NAME).is_file():
            head = folder / stuff_head.FILE_NAME
        with torch.random.fork_rng(devices=[]):
            self.stuff_head = stuff_head.StuffHead.load(head).to(device)

    def prepare(self, photo: np.ndarray) -> Record:
        """No network sees more than DETR does, so a larger photo is worked on at that size."""
        height, width = photo.shape[:2]
        size = min((height, width), fitted_size(photo.shape, SHORT_SIDE, MAX_LONG_SIDE))
        return {"photo": resize_photo(photo, size), "height": height, "width": width}

    def segment(self, sample: Record) -> SceneGraph:
        photo = sample["photo"]
        things = self.networks.find_things(photo)
        probs = stuff_probs(self.stuff_head, self.networks.patch_encoder(photo))
        return panoptic_graph(things, probs, photo, (sample["height"], sample["width"]))

    def classify(self, sample: Record, masks: RunLengths) -> SceneGraph:
        """A mask is a thing if one of DETR's boxes fits it better than any stuff class does."""
        photo = sample["photo"]
        evidence = np.zeros((len(masks.rles), len(COCO.classes)))

        boxes, labels, scores = self.networks.detector(photo, min_score=0)
        ious = box_ious(masks.boxes() / (masks.size[::-1] * 2), boxes)
        np.maximum.at(evidence.T, labels, (ious**2 * scores).T)

        probs = stuff_probs(self.stuff_head, self.networks.patch_encoder(photo))[..., :-1]
        owners = masks.paint(photo.shape[:2])
        for node in range(len(masks.rles)):
            mask = (owners == node + 1).astype(np.float32)
            weights = cv2.resize(mask, probs.shape[1::-1], interpolation=cv2.INTER_AREA)
            mean = np.tensordot(weights, probs, 2) / max(weights.sum(), 1e-6)
            evidence[node, len(COCO.things) :] = mean
        return SceneGraph(COCO, evidence.argmax(1), masks, np.zeros(0), evidence.max(1))


@torch.no_grad()
def stuff_probs(head: stuff_head.StuffHead, features: Tensor) -> np.ndarray:
    """From (rows, columns, FEATURE_DIM) features to (rows, columns, 54) probabilities."""
    return head(features).softmax(-1).cpu().numpy()


def panoptic_graph(
    things: Things, probs: np.ndarray, photo: np.ndarray, size: tuple[int, int]
) -> SceneGraph:
    """The things, and the stuff between them, as the nodes of a graph.

    Args:
        things: at the size of `photo`.
        probs: (rows, columns, 54) from the stuff head.
        photo: (H, W, 3) uint8 RGB.
        size: the height and width of the graph's masks.
    """
    count = len(things.labels)
    segments, stuff, stuff_scores = merge.add_stuff(things.segments, count, probs, photo)
    labels = np.concatenate([things.labels, len(COCO.things) + stuff])
    scores = np.concatenate([things.scores, stuff_scores])
    present = np.flatnonzero(np.bincount(segments.ravel(), minlength=len(labels) + 1)[1:])
    masks = IdMap(segments, present + 1).run_lengths().enlarged(size)
    return SceneGraph(COCO, labels[present], masks, np.zeros(0), scores[present])
