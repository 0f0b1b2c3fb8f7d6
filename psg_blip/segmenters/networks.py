"""The default segmenter's three public networks, and what they compute from a photo.

H, W: the working size   N: things
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from psg_blip.layers.frozen import inference_dtype
from psg_blip.modeling.pretrained.dinov2 import DINOV2, PatchEncoder
from psg_blip.utils.errors import PsgError

from .detr import DETR, ThingDetector
from .sam import SAM, BoxSegmenter
from .thing_masks import stack_things, thing_mask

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
    """The things of a photo, with disjoint masks. A thing that others hide has no pixels."""

    segments: np.ndarray  # (H, W) uint8: each pixel's thing + 1, or 0
    labels: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)


class PhotoFeatures(NamedTuple):
    """All that the frozen networks say about one photo. No trained part of ours changes it."""

    things: Things  # in COCO's classes
    patches: Tensor  # (rows, columns, FEATURE_DIM) from DINOv2
    sam_embedding: list[Tensor]  # empty if it has not been computed


def holds_default_models(folder: Path) -> bool:
    """Whether a folder has a subfolder for any of the three networks."""
    return any((folder / model.folder_name).is_dir() for model in MODELS)


class FrozenNetworks:
    """DETR, SAM 2.1 and DINOv2.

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
        self.device = device
        self.dtype = inference_dtype(device, amp)
        self.detector = ThingDetector(detr, device, self.dtype)
        self.box_segmenter = BoxSegmenter(sam, device, self.dtype)
        self.patch_encoder = PatchEncoder(dinov2, device, self.dtype)

    def __call__(self, photo: np.ndarray) -> PhotoFeatures:
        """Run all three on an (H, W, 3) uint8 RGB photo."""
        things, embedding = self.find_things(photo)
        return PhotoFeatures(things, self.patch_encoder(photo), embedding)

    def find_things(self, photo: np.ndarray) -> tuple[Things, list[Tensor]]:
        """Run DETR and SAM on an (H, W, 3) uint8 RGB photo.

        Returns:
            The things, best first, and SAM's embedding, which is empty if DETR found nothing.
        """
        boxes, labels, scores = self.detector(photo, MIN_THING_SCORE)
        size = photo.shape[0], photo.shape[1]
        if not len(boxes):
            return Things(np.zeros(size, np.uint8), labels, scores), []
        embedding = self.box_segmenter.encode(photo)
        logits, ious = self.box_segmenter.decode(embedding, boxes)
        kept = np.flatnonzero(ious >= MIN_MASK_IOU)
        masks = [thing_mask(logits[thing], boxes[thing], size) for thing in kept]
        return Things(stack_things(masks, size), labels[kept], scores[kept]), embedding
