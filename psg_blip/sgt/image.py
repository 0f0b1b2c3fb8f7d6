"""The image stage: from a photo and a layout to the wider photo. Inputs are as `framing.on_canvas` makes them."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from psg_blip.data.catalog import model_vocabulary
from psg_blip.data.images import resize_photo
from psg_blip.data.records import Record
from psg_blip.layers.device import to_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.model import BaseModel, require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.structures import Vocabulary

from . import config
from .embedding import LabelEmbedding, padded
from .painting import Painter
from .spade import Discriminator, Generator
from .tasks import TASKS


@META_ARCH_REGISTRY.register()
class SGTImage(BaseModel):
    """Each input also has "boxes". In inference it has the "photo" and its "margins" too, and gets a "picture".

    The two players' losses reach only their own weights, so one backward pass and one optimiser step train both.
    """

    is_predictor = False
    usage = "outpaint PHOTO --weights PREDICTOR EXPANSION LAYOUT FOLDER --output DIR"
    config_keys = config.IMAGE_KEYS

    @configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        painter: Painter,
        generator: Generator,
        discriminator: Discriminator,
        l1_weight: float,
        adversarial_weight: float,
    ) -> None:
        super().__init__(vocabulary)
        self.painter, self.generator, self.discriminator = painter, generator, discriminator
        self.l1_weight, self.adversarial_weight = l1_weight, adversarial_weight

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        return TASKS["SGTImage"]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        vocabulary, dim, own = model_vocabulary(cfg), cfg.MODEL.SGT.DIM, cfg.MODEL.SGT.IMAGE
        return {
            "vocabulary": vocabulary,
            "painter": Painter(
                LabelEmbedding(cfg, vocabulary, "classes", dim), dim, own.LAYOUT_DIM
            ),
            "generator": Generator(own.WIDTHS, own.LAYOUT_DIM),
            "discriminator": Discriminator(own.DISCRIMINATOR_WIDTHS, own.LAYOUT_DIM),
            "l1_weight": own.L1_WEIGHT,
            "adversarial_weight": own.ADVERSARIAL_WEIGHT,
        }

    def group_of(self, sample: Record) -> tuple[int, ...]:
        return sample["image"].shape

    def count(self, batch: list[Record]) -> StepCounts:
        self.discriminator.begin_step()
        return super().count(batch)

    def _stacked(self, batch: list[Record], key: str) -> Tensor:
        return to_device(np.stack([sample[key] for sample in batch]), self.device) / 127.5 - 1

    def generate(self, batch: list[Record]) -> tuple[Tensor, Tensor, Tensor]:
        """The generator's images, where the photos lie on them (B, 1, H, W), and the painted layouts."""
        image = self._stacked(batch, "image")
        known = np.zeros((len(batch), 1, *image.shape[2:]), np.float32)
        for own, sample in zip(known, batch, strict=True):
            own[0][sample["unseen"].window(image.shape[2:])] = 1
        labels = padded([sample["graph"].labels for sample in batch], self.device)
        nodes = (
            padded([sample[key] for sample in batch], self.device)
            for key in ("boxes", "colours", "new")
        )
        with torch.autocast(self.device.type, enabled=False):
            layout = self.painter(labels, *nodes, (image.shape[2] // 2, image.shape[3] // 2))
        mask = to_device(known, self.device)
        return self.generator(image, mask, layout), mask, layout

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        (made, known, layout), real = self.generate(batch), self._stacked(batch, "whole")
        fake, layout = torch.lerp(made, real, known), layout.detach()
        on_real, on_fake = self.discriminator(
            torch.cat([real, fake.detach()]), layout.tile(2, 1, 1, 1), True
        ).chunk(2)
        losses = {
            "loss_l1": self.l1_weight
            * (fake - real).abs()
            / (1 - known).mean((2, 3), keepdim=True).clamp(min=0.01),
            "loss_generator": -self.adversarial_weight * self.discriminator(fake, layout, False),
            "loss_discriminator": F.relu(1 - on_real) + F.relu(1 + on_fake),
        }
        return {name: loss.mean((1, 2, 3)).sum() / counts.images for name, loss in losses.items()}

    def infer(self, batch: list[Record]) -> list[Record]:
        require_finite([made := self.generate(batch)[0]])
        outputs, images = (
            [],
            ((made + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy(),
        )
        for sample, small in zip(batch, images, strict=True):
            # Enlarging blends neighbours, and the generator is never taught what to draw on the photo.
            window = sample["unseen"].window(small.shape)
            small[window] = sample["image"].transpose(1, 2, 0)[window]
            picture = resize_photo(
                np.ascontiguousarray(small), sample["margins"].canvas(sample["photo"])
            )
            picture[sample["margins"].window(picture.shape)] = sample["photo"]
            outputs.append({"picture": picture})
        return outputs
