"""A panoptic model that transformers loads, such as Mask2Former, MaskFormer or EoMT.

Q: queries   C: classes
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from psg_blip.checkpoint.transformers_mask2former import load_image_processor, vocabulary_of_labels
from psg_blip.data.images import fitted_size, resize_photo
from psg_blip.data.records import Record
from psg_blip.layers.mask_resizing import STRIDE, Frame
from psg_blip.modeling.mask2former.panoptic import panoptic_segments
from psg_blip.modeling.pretrained.loading import load_pretrained, network_input
from psg_blip.structures import SceneGraph
from psg_blip.utils.errors import PsgError
from psg_blip.utils.precision import mixed_precision

from .base import PhotoSegmenter

# Mask2Former's own settings.
MIN_SCORE = 0.8
OVERLAP_THRESHOLD = 0.8
SHORT_SIDE = 800
MAX_LONG_SIDE = 1333
SIZE_DIVISOR = 32


class TransformersSegmenter(PhotoSegmenter):
    """Runs the model, and makes its masks disjoint with our post-processing.

    transformers' own post-processing can give two objects one id.

    Args:
        source: a folder, or a name on the hub.
        device: where it runs.
        amp: whether to use bf16 where the device has it.
    """

    def __init__(self, source: str, device: torch.device, amp: bool) -> None:
        from transformers import AutoModelForUniversalSegmentation

        self.model = load_pretrained(AutoModelForUniversalSegmentation, source).to(device).eval()
        if self.model.config.model_type == "oneformer":
            raise PsgError(
                f"{source} is a OneFormer, which needs a task prompt; give a Mask2Former"
            )
        self.amp = amp
        self.processor = load_image_processor(source)
        self.vocabulary, self.classes = vocabulary_of_labels(self.model.config.id2label)

    def prepare(self, photo: np.ndarray) -> Record:
        height, width = photo.shape[:2]
        if self.processor is None:
            image = network_input(photo, self._plain_size(photo), like=torch.empty(0))
            content_size = tuple(image.shape[2:])
        else:
            limited = min((height, width), fitted_size(photo.shape, MAX_LONG_SIDE))
            photo = resize_photo(photo, limited)
            image = self._processed(photo)
            content_size = self._content_size(photo)
        return {"image": image, "content_size": content_size, "height": height, "width": width}

    def _processed(self, photo: np.ndarray) -> Tensor:
        inputs = self.processor(photo, input_data_format="channels_last", return_tensors="pt")
        if len(inputs["pixel_values"]) != 1:
            raise PsgError("the segmenter cuts photos into windows, so it is not a panoptic model")
        return inputs["pixel_values"]

    def _content_size(self, photo: np.ndarray) -> tuple[int, ...]:
        """The input's size without its padding, which is the part that no photo changes."""
        black = self._processed(np.zeros_like(photo))
        white = self._processed(np.full_like(photo, 255))
        is_content = (black != white)[0, 0]
        return int(is_content[:, 0].sum()), int(is_content[0].sum())

    def _plain_size(self, photo: np.ndarray) -> tuple[int, int]:
        """The input's size for a model that was saved without an image processor."""
        if side := getattr(self.model.config, "image_size", None):
            return side, side
        height, width = fitted_size(photo.shape, SHORT_SIDE, MAX_LONG_SIDE)
        return _rounded_up(height), _rounded_up(width)

    @torch.no_grad()
    def segment(self, sample: Record) -> SceneGraph:
        image = sample["image"].to(self.model.device)
        with mixed_precision(self.model.device, self.amp):
            outputs = self.model(pixel_values=image)
        if "pred_masks" in outputs:  # DETR's names
            class_logits = outputs.logits[0]
            mask_logits = outputs.pred_masks[0]
        else:
            class_logits = outputs.class_queries_logits[0]  # (Q, C + 1)
            mask_logits = outputs.masks_queries_logits[0]  # (Q, h, w)

        probs = class_logits.float().softmax(-1).cpu().numpy()
        is_object = probs.argmax(1) < len(self.classes)
        kept = np.flatnonzero(is_object & (probs.max(1) > MIN_SCORE))
        labels = self.classes[probs[kept].argmax(1)]
        scores = probs[kept].max(1)

        # Our post-processing takes logits at a stride of 4, which EoMT's are not.
        size = [math.ceil(side / STRIDE) for side in image.shape[2:]]
        logits = F.interpolate(mask_logits[kept, None].float(), size, mode="bilinear")[:, 0]
        frame = Frame(sample["content_size"], (sample["height"], sample["width"]))
        things = len(self.vocabulary.things)
        masks, best, _ = panoptic_segments(
            frame.unpadded(logits), labels, scores, things, OVERLAP_THRESHOLD, frame
        )
        return SceneGraph(self.vocabulary, labels[best], masks, np.zeros(0), scores[best])


def _rounded_up(side: int) -> int:
    return math.ceil(side / SIZE_DIVISOR) * SIZE_DIVISOR
