"""What every model that reads photos shares: a backbone."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import build_backbone
from torch import Tensor, nn

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.records import Record
from psg_blip.layers.device import to_device
from psg_blip.layers.replace import speed_up
from psg_blip.modeling.backbone.small import SmallBackbone
from psg_blip.modeling.backbone.timm import TimmBackbone
from psg_blip.structures import Vocabulary
from psg_blip.utils.errors import PsgError

from . import config
from .model import BaseModel

PADDING = 32


class ImageModel(BaseModel):
    """Each input has "image", (3, H, W) RGB in 0…255. In inference it may have the photo's "height" and "width"."""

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

    @staticmethod
    def base_parts(cfg: CfgNode, levels: Collection[str] = ()) -> dict[str, Any]:
        """`levels` are those of the backbone that the model reads, if not all."""
        if cfg.INPUT.FORMAT != "RGB":
            raise PsgError(
                "the models take RGB: set INPUT.FORMAT RGB, or start from one of the shipped configs"
            )
        backbone = TimmBackbone(cfg) if cfg.MODEL.TIMM.NAME else speed_up(build_backbone(cfg))
        if levels and isinstance(backbone, SmallBackbone):
            backbone.only_for(levels)
        return {
            "vocabulary": model_vocabulary(cfg),
            "backbone": backbone,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def group_of(self, sample: Record) -> tuple[int, ...]:
        """Padding changes the result, so only images of one padded size go through together."""
        return tuple(-(-side // PADDING) for side in sample["image"].shape[1:])

    def images(self, batch: list[Record]) -> list[Tensor]:
        return [to_device(sample["image"], self.device) for sample in batch]

    def features(self, images: list[Tensor]) -> dict[str, Tensor]:
        """The backbone's, for images of one padded size."""
        normalised = ((image - self.pixel_mean) / self.pixel_std for image in images)
        padded = torch.stack(
            [F.pad(x, (0, -x.shape[2] % PADDING, 0, -x.shape[1] % PADDING)) for x in normalised]
        )
        return self.backbone(padded.contiguous(memory_format=torch.channels_last))


def photo_size(sample: Record) -> tuple[int, int]:
    _, height, width = sample["image"].shape
    return sample.get("height", height), sample.get("width", width)
