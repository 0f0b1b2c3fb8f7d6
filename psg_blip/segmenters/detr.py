"""DETR (Carion et al., ECCV 2020) finds the things of a photo, as boxes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from torchvision.ops import box_convert, nms

from psg_blip.data.images import fitted_size
from psg_blip.layers.frozen import fold_batch_norms, freeze
from psg_blip.modeling.pretrained.loading import load_pretrained, network_input
from psg_blip.utils.downloads import HubModel

DETR = HubModel("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")
SHORT_SIDE = 800
MAX_LONG_SIDE = 1333
DUPLICATE_IOU = 0.85  # of two boxes that overlap more, in any classes, the weaker is dropped
# DETR's outputs are indexed by COCO's own category ids, which have gaps.
COCO_THING_IDS = [category["id"] for category in COCO_CATEGORIES if category["isthing"]]


class Detections(NamedTuple):
    """N things, best first."""

    boxes: np.ndarray  # (N, 4) XYXY, as shares of the photo's width and height
    labels: np.ndarray  # (N,) from 0 to 79
    scores: np.ndarray  # (N,)


class ThingDetector:
    """The frozen DETR, which finds COCO's 80 classes of things.

    Args:
        folder: holds facebook/detr-resnet-50.
        device: where it runs.
        dtype: the precision that its backbone and transformer run in.
    """

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import DetrForObjectDetection

        model = load_pretrained(DetrForObjectDetection, folder)
        fold_batch_norms(model.model.backbone)
        self.body = freeze(model.model, device, dtype)
        # The heads stay in fp32, as bf16 would round a box's edges by several pixels.
        self.class_head = model.class_labels_classifier.to(device)
        self.box_head = model.bbox_predictor.to(device)

    @torch.inference_mode()
    def __call__(self, photo: np.ndarray, min_score: float) -> Detections:
        """The things that score at least `min_score` in an (H, W, 3) uint8 RGB photo."""
        size = fitted_size(photo.shape, SHORT_SIDE, MAX_LONG_SIDE)
        image = network_input(photo, size, like=self.body.input_projection.weight)
        queries = self.body(image).last_hidden_state[0].float()

        probs = self.class_head(queries).softmax(-1)[:, COCO_THING_IDS].cpu()
        scores, labels = probs.max(-1)
        centred_boxes = self.box_head(queries).sigmoid().cpu()
        boxes = box_convert(centred_boxes, "cxcywh", "xyxy").clamp(0, 1)
        kept = nms(boxes, scores, DUPLICATE_IOU)
        kept = kept[scores[kept] >= min_score]
        return Detections(boxes[kept].numpy(), labels[kept].numpy(), scores[kept].numpy())
