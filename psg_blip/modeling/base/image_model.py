"""What every model that reads photos shares: normalisation, padding and a backbone."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record
from psg_blip.layers.attention import avoid_cudnn_attention
from psg_blip.layers.device import to_device
from psg_blip.modeling.backbone.build import build_psg_backbone
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from . import config
from .model import BaseModel

PADDING = 32  # a backbone's input has sides that are multiples of this


class ImageModel(BaseModel):
    """A model with a backbone.

    Each input has an "image": (3, H, W) RGB from 0 to 255. In inference it may also have the
    "height" and the "width" of the photo before it was resized.

    Args:
        vocabulary: the classes and the predicates.
        backbone: gives the levels "res2" to "res5".
        pixel_mean: of each channel, from 0 to 255.
        pixel_std: likewise.
    """

    config_keys = config.IMAGE_MODEL_KEYS

    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        backbone: nn.Module,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
    ) -> None:
        super().__init__(vocabulary)
        self.backbone = backbone
        self.pixel_mean = nn.Buffer(torch.tensor(pixel_mean)[:, None, None], persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(pixel_std)[:, None, None], persistent=False)
        avoid_cudnn_attention()

    @staticmethod
    def base_parts(cfg: CfgNode, levels: Collection[str] = ()) -> dict[str, Any]:
        """The constructor's arguments. `levels` are those that the model reads, if not all."""
        if cfg.INPUT.FORMAT != "RGB":  # detectron2's default is BGR
            raise PsgError(
                "the models take RGB: set INPUT.FORMAT RGB, or start from a shipped config"
            )
        return {
            "backbone": build_psg_backbone(cfg, levels),
            "vocabulary": model_vocabulary(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def group_of(self, sample: Record) -> Hashable:
        """Padding changes the result, so only images of one padded size go through together."""
        return padded_size(sample["image"].shape[1:])

    def images(self, batch: list[Record]) -> list[Tensor]:
        """The batch's (3, H, W) images, on the model's device."""
        return [to_device(sample["image"], self.device) for sample in batch]

    def features(self, images: list[Tensor]) -> dict[str, Tensor]:
        """The backbone's (B, C, H / stride, W / stride) levels. H and W are the largest, padded."""
        sizes = [padded_size(image.shape[1:]) for image in images]
        height, width = map(max, zip(*sizes, strict=True))
        padded = []
        for image in images:
            normalised = (image - self.pixel_mean) / self.pixel_std
            padded.append(
                F.pad(normalised, (0, width - image.shape[2], 0, height - image.shape[1]))
            )
        return self.backbone(torch.stack(padded).contiguous(memory_format=torch.channels_last))


def padded_size(size: Sequence[int]) -> tuple[int, int]:
    """A height and a width, each rounded up to a multiple of PADDING."""
    height, width = size
    return height + -height % PADDING, width + -width % PADDING


def photo_size(sample: Record) -> tuple[int, int]:
    """The height and the width of an input's photo, before it was resized."""
    _, height, width = sample["image"].shape
    return sample.get("height", height), sample.get("width", width)
