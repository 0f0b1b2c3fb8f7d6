"""DINOv2 (Oquab et al., 2023) gives the features from which patches are classified."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from psg_blip.layers.frozen import freeze
from psg_blip.utils.downloads import HubModel

from .loading import load_pretrained, network_input

DINOV2 = HubModel("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
PATCH_SIDE = 14
PATCHES = 1024  # about so many, whatever the photo's shape
MAX_PATCHES_ALONG = 96
LAYERS = (9, 12)  # counted from 1
FEATURE_DIM = 384 * len(LAYERS)


def patch_grid(height: int, width: int) -> tuple[int, int]:
    """The rows and columns of patches for a photo of this size."""
    scale = math.sqrt(PATCHES / (height * width))
    rows, columns = np.clip(np.rint([height * scale, width * scale]), 1, MAX_PATCHES_ALONG)
    return int(rows), int(columns)


class PatchEncoder:
    """The frozen DINOv2, which gives a feature vector for each patch of a photo.

    Args:
        folder: holds facebook/dinov2-small.
        device: where it runs.
        dtype: the precision that it runs in.
    """

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import Dinov2Model

        self.model = freeze(load_pretrained(Dinov2Model, folder), device, dtype)

    @torch.no_grad()
    def __call__(self, photo: np.ndarray) -> Tensor:
        """From (H, W, 3) uint8 RGB to (rows, columns, FEATURE_DIM), in the model's precision."""
        rows, columns = patch_grid(*photo.shape[:2])
        size = (rows * PATCH_SIDE, columns * PATCH_SIDE)
        image = network_input(photo, size, like=self.model.layernorm.weight)
        states = self.model(image, output_hidden_states=True).hidden_states
        patches = [self.model.layernorm(states[layer][0, 1:]) for layer in LAYERS]
        return torch.cat(patches, -1).unflatten(0, (rows, columns))
