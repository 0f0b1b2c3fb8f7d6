"""Masks from boxes, by SAM 2.1."""

import math
from functools import cached_property

import numpy as np
import torch

from psg_blip.checkpoint.loaded import usable_device
from psg_blip.formats.coco_masks import array_mask
from psg_blip.formats.labels import Box
from psg_blip.layers.frozen import inference_dtype
from psg_blip.segmenters.sam import SAM, BoxSegmenter
from psg_blip.segmenters.thing_masks import thing_mask
from psg_blip.structures.masks import Rle

# An annotator's box is tighter than a detector's, so a mask may grow further before the box cuts
# it. The value was chosen on photos of COCO's training set.
LOGIT_BONUS = 1.5
OFFLINE_ADVICE = "To import the boxes without masks, add --boxes-only."


class BoxMasks:
    """Outlines the object in each box. The model is loaded when it is first needed.

    Args:
        device: such as "cpu". By default it is the GPU, if there is one.
    """

    name = SAM.name

    def __init__(self, device: str | None) -> None:
        self.device = device

    @cached_property
    def _segmenter(self) -> BoxSegmenter:
        device = torch.device(usable_device(self.device))
        return BoxSegmenter(SAM.folder(OFFLINE_ADVICE), device, inference_dtype(device, True))

    def load(self) -> None:
        """Load the model now, so that a failure is not taken for a fault of one photo."""
        _ = self._segmenter

    def __call__(self, photo: np.ndarray, boxes: list[Box]) -> list[Rle]:
        """Make the masks.

        Args:
            photo: (H, W, 3) uint8 RGB.
            boxes: XYXY in pixels, inside the photo.

        Returns:
            A mask for each box, which lies inside it. If SAM finds nothing, it is the whole box.
        """
        height, width = photo.shape[:2]
        shares = np.array(boxes) / [width, height, width, height]
        all_logits, _ = self._segmenter(photo, shares)
        masks = []
        for box, box_shares, logits in zip(boxes, shares, all_logits, strict=True):
            left, top, right, bottom = box
            window = np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
            inside = thing_mask(logits + LOGIT_BONUS, box_shares, (height, width))[window]
            mask = np.zeros((height, width), bool)
            mask[window] = inside if inside.any() else True
            masks.append(array_mask(mask))
        return masks
