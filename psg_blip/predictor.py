"""A photo in, a scene graph out."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from .checkpoint import Weights
from .config import add_psg_config
from .data.images import read_photo
from .data.mapper import InferenceMapper
from .errors import PsgError
from .precision import mixed_precision
from .structures import SceneGraph


class Predictor:
    """Runs a checkpoint, on the GPU if there is one. It needs no config and no dataset."""

    def __init__(self, checkpoint: str | Path, device: str | None = None) -> None:
        weights, cfg = Weights(str(checkpoint)), get_cfg()
        if weights.config is None:
            raise PsgError(f"{checkpoint} is not a psg-blip checkpoint")
        add_psg_config(cfg)
        weights.give_architecture(cfg)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        self.model, self.mapper, self.amp = build_model(cfg).eval(), InferenceMapper(cfg), weights.config.TEST.AMP
        weights.restore(self.model, cfg)

    def __call__(self, image: str | Path | PIL.Image.Image | np.ndarray) -> SceneGraph:
        """Takes a path, a PIL image, or an (H, W, 3) uint8 RGB array. The masks are in the upright photo's pixels."""
        if isinstance(image, str | Path):
            image = read_photo(image)
        elif isinstance(image, PIL.Image.Image):
            image = _from_pil(image)
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise PsgError(f"an image array must be (height, width, 3) uint8 RGB, not {image.shape} {image.dtype}")
        with mixed_precision(self.model.device, self.amp):
            return self.model([self.mapper.prepare(image)])[0]["graph"]


def _from_pil(image: PIL.Image.Image) -> np.ndarray:
    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # PIL's own conversion clips these to white
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))
