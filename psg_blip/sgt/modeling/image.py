"""The image stage: from a photo and a layout to the wider photo.

B: images   N: nodes   L: channels of the painted layout
"""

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
from psg_blip.layers.casting import full_precision
from psg_blip.layers.device import to_device
from psg_blip.modeling.base.counts import StepCounts
from psg_blip.modeling.base.model import BaseModel, require_finite
from psg_blip.modeling.base.task import Task
from psg_blip.sgt import config, tasks
from psg_blip.structures import Vocabulary

from .batching import pad_key, pad_labels, stack_key
from .embedding import LabelEmbedding
from .painter import Painter
from .spade import Discriminator, Generator


@META_ARCH_REGISTRY.register()
class SGTImage(BaseModel):
    """A conditional GAN.

    Each input is as `canvas_sample` makes it, and also has the nodes' (N, 4) "boxes". In training
    it has the "target_image". In inference it has the "photo" and its "margins".

    The generator's losses and the discriminator's each reach only their own weights, so one
    backward pass and one optimiser step train both.

    Args:
        vocabulary: the classes and the predicates.
        painter: paints the boxes into a layout.
        generator: makes the image.
        discriminator: is used only in training.
        l1_weight: of the loss on the generated pixels.
        adversarial_weight: of the generator's hinge loss.
    """

    outpainting_stage = "image"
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
        self.painter = painter
        self.generator = generator
        self.discriminator = discriminator
        self.l1_weight = l1_weight
        self.adversarial_weight = adversarial_weight

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        vocabulary = model_vocabulary(cfg)
        dim = cfg.MODEL.SGT.DIM
        image_cfg = cfg.MODEL.SGT.IMAGE
        classes = LabelEmbedding(cfg, vocabulary, "classes", dim)
        return {
            "vocabulary": vocabulary,
            "painter": Painter(classes, dim, image_cfg.LAYOUT_DIM),
            "generator": Generator(image_cfg.WIDTHS, image_cfg.LAYOUT_DIM),
            "discriminator": Discriminator(image_cfg.DISCRIMINATOR_WIDTHS, image_cfg.LAYOUT_DIM),
            "l1_weight": image_cfg.L1_WEIGHT,
            "adversarial_weight": image_cfg.ADVERSARIAL_WEIGHT,
        }

    @classmethod
    def task(cls, cfg: CfgNode) -> Task:
        """It learns from crops, and is scored by its error beyond the crop."""
        return tasks.IMAGE_TASK

    def group_of(self, sample: Record) -> tuple[int, ...]:
        """Only images of one size go through together."""
        return sample["image"].shape

    def count(self, batch: list[Record]) -> StepCounts:
        """This is called once a step, so the spectral norms are updated here."""
        self.discriminator.update_spectral_norms()
        return super().count(batch)

    def generate(self, batch: list[Record]) -> tuple[Tensor, Tensor, Tensor]:
        """Run the painter and the generator.

        Returns:
            The generated images, (B, 3, H, W) in −1…1; the masks of the photos on them,
            (B, 1, H, W); and the painted layouts, (B, L, H / 2, W / 2).
        """
        images = self._normalised_images(batch, "image")
        height, width = images.shape[2:]
        is_known = np.zeros((len(batch), 1, height, width), np.float32)
        for index, sample in enumerate(batch):
            rows, columns = sample["image_margins"].window((height, width))
            is_known[index, 0, rows, columns] = 1
        known_masks = to_device(is_known, self.device)

        with full_precision(self.device):
            layouts = self.painter(
                labels=pad_labels([sample["graph"] for sample in batch], self.device),
                boxes=pad_key(batch, "boxes", self.device),
                colours=pad_key(batch, "colours", self.device),
                is_new=pad_key(batch, "is_new", self.device),
                size=(height // 2, width // 2),
            )
        return self.generator(images, known_masks, layouts), known_masks, layouts

    def losses(self, batch: list[Record], counts: StepCounts) -> dict[str, Tensor]:
        """L1 on the margins, and the hinge losses of the generator and of the discriminator."""
        generated, known_masks, layouts = self.generate(batch)
        layouts = layouts.detach()
        real = self._normalised_images(batch, "target_image")
        fake = torch.lerp(generated, real, known_masks)  # the photo's own pixels are pasted back

        both = torch.cat([real, fake.detach()])
        scores = self.discriminator(both, layouts.tile(2, 1, 1, 1), frozen=False)
        real_scores, fake_scores = scores.chunk(2)
        generator_scores = self.discriminator(fake, layouts, frozen=True)
        margin_fraction = (1 - known_masks).mean((2, 3), keepdim=True).clamp(min=0.01)
        losses = {
            "loss_l1": self.l1_weight * (fake - real).abs() / margin_fraction,
            "loss_generator": -self.adversarial_weight * generator_scores,
            "loss_discriminator": F.relu(1 - real_scores) + F.relu(1 + fake_scores),
        }
        return {name: loss.mean((1, 2, 3)).sum() / counts.images for name, loss in losses.items()}

    def infer(self, batch: list[Record]) -> list[Record]:
        """Each output has a "picture": the canvas in the photo's resolution, as uint8 RGB."""
        generated, _, _ = self.generate(batch)
        require_finite([generated])
        pixels = ((generated + 1) * 127.5).round().clamp(0, 255).byte()
        images = pixels.permute(0, 2, 3, 1).cpu().numpy()
        return [
            {"picture": _enlarge_around_photo(image, sample)}
            for image, sample in zip(images, batch, strict=True)
        ]

    def _normalised_images(self, batch: list[Record], key: str) -> Tensor:
        return stack_key(batch, key, self.device) / 127.5 - 1


def _enlarge_around_photo(generated: np.ndarray, sample: Record) -> np.ndarray:
    """Resize an (H, W, 3) generated image to the canvas, and paste the photo on it."""
    # Enlarging blends neighbours, and the generator is never taught what to draw on the photo.
    window = sample["image_margins"].window(generated.shape)
    generated[window] = sample["image"].transpose(1, 2, 0)[window]

    canvas_size = sample["margins"].canvas_size(sample["photo"].shape)
    picture = resize_photo(np.ascontiguousarray(generated), canvas_size)
    picture[sample["margins"].window(canvas_size)] = sample["photo"]
    return picture
