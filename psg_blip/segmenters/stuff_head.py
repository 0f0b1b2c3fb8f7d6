"""Our light head, which says which stuff class each of DINOv2's patches shows."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from psg_blip.data.coco import COCO
from psg_blip.modeling.pretrained.dinov2 import FEATURE_DIM
from psg_blip.utils.errors import PsgError
from psg_blip.utils.weight_files import load_exactly

FILE_NAME = "stuff_head.safetensors"
HIDDEN_DIM = 384
DROPOUT = 0.3
FEATURE_SCALE = 0.5  # brings DINOv2's features to a spread of about 1
NOT_STUFF = len(COCO.stuff)  # the last output: a thing, or something that COCO has no class for


class StuffHead(nn.Module):
    """An MLP on one patch's features. Its outputs are COCO's 53 stuff classes and NOT_STUFF."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(DROPOUT),
            nn.Linear(FEATURE_DIM, HIDDEN_DIM),
            nn.GELU(),
            nn.Linear(HIDDEN_DIM, NOT_STUFF + 1),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        """The head in a safetensors file, ready for inference."""
        try:
            state = load_file(path)
        except (OSError, SafetensorError) as error:
            raise PsgError(f"cannot read {path} as weights: {error}") from None
        head = cls()
        load_exactly(head, state, str(path), "StuffHead")
        return head.eval()

    def forward(self, features: Tensor) -> Tensor:
        """From (…, FEATURE_DIM) features to (…, 54) logits."""
        return self.layers(FEATURE_SCALE * features.float())

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> np.ndarray:
        """From (rows, columns, FEATURE_DIM) features to (rows, columns, 54) probabilities."""
        return self(features).softmax(-1).cpu().numpy()
